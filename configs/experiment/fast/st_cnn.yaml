# @package _global_
# A convolutional localiser and classifier, within 400,000 parameters.
defaults:
  - override /data: mnist
  - override /model: st_cnn
  - override /optimizer: muon
  - override /recipe: fast

model:
  localizer_size: [24, 24]
  size: [24, 24]
  localizer:
    channels: [32, 48, 64]
    kernel_sizes: [5, 3, 3]
    strides: [2, 2, 2]
    pools: [1, 1, 1]
    padding: true
    batch_norm: true
    hidden: [64]
  classifier:
    channels: [48, 64, 96, 96, 128]
    kernel_sizes: [5, 3, 3, 3, 3]
    strides: [2, 1, 2, 1, 2]
    pools: [1, 1, 1, 1, 1]
    padding: true
    batch_norm: true
    hidden: []
data:
  batch_size: 512
trainer:
  max_steps: 3500
  precision: bf16-mixed
