# @package _global_
# A fully connected localiser and classifier, within 400,000 parameters.
defaults:
  - override /data: mnist
  - override /model: st_fcn
  - override /optimizer: muon
  - override /recipe: fast

model:
  localizer_size: [20, 20]
  size: [20, 20]
  localizer:
    hidden: [256, 192, 128]
    batch_norm: true
  classifier:
    hidden: [256, 256, 128]
    batch_norm: true
