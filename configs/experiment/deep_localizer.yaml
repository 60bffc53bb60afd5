# @package _global_
# Finnveden et al. (2020): the input is warped, and the localiser reads the classifier's features.
model:
  localizer_size: [28, 28]
  shared_layers: 3
  localizer:
    channels: [32]
    kernel_sizes: [3]
