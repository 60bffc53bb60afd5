# @package _global_
# The best fully connected baseline found within 400,000 parameters, on RTS data.
defaults:
  - override /data: mnist
  - override /model: fcn
  - override /optimizer: muon
  - override /recipe: fast

model:
  hidden: [160, 256, 256]
  batch_norm: true
