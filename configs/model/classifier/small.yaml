_target_: stnkit.models.ConvNet
_partial_: true
channels: [16, 32]
kernel_sizes: [5, 3]
hidden: [128]
