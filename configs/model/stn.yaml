_target_: stnkit.models.TransformerNet
localizer_size: [21, 21]
localizer:
  _target_: stnkit.models.ConvNet
  _partial_: true
  channels: [16, 32]
  kernel_sizes: [4, 4]
  hidden: [64]
transform:
  _target_: stnkit.Affine
size: [20, 20]
mode: bilinear
padding_mode: zeros
align_corners: false
fused: false
classifier:
  _target_: stnkit.models.ConvNet
  _partial_: true
  channels: [16, 32]
  kernel_sizes: [5, 3]
  hidden: [128]
