_target_: stnkit.models.RegistrationNet
transform: diffeomorphic  # affine, dense, diffeomorphic, or stages such as [affine, diffeomorphic]
steps: 7
network:
  _target_: stnkit.models.UNet
  _partial_: true
  channels: [16, 32, 32, 32]
  output_level: 1
