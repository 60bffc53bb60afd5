_target_: stnkit.models.ConvNet
channels: [64, 64]
kernel_sizes: [9, 7]
ceil_mode: true
hidden: []
