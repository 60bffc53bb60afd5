_target_: stnkit.models.ConvNet
channels: [16, 32]
kernel_sizes: [5, 4]
hidden: [128]
