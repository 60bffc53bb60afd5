# @package _global_
# The best convolutional baseline found within 400,000 parameters.
defaults:
  - override /data: mnist
  - override /model: cnn
  - override /optimizer: muon
  - override /recipe: fast

model:
  channels: [32, 48, 64, 96, 128, 128]
  kernel_sizes: [5, 3, 3, 3, 3, 3]
  strides: [2, 1, 2, 1, 2, 1]
  # The last window covers whatever is left of any canvas up to 64x64.
  pools: [1, 1, 1, 1, 1, 8]
  padding: true
  ceil_mode: true
  batch_norm: true
  hidden: [128]
data:
  batch_size: 512
trainer:
  max_steps: 3500
  precision: bf16-mixed
