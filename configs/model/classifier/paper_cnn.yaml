_target_: stnkit.models.ConvNet
_partial_: true
channels: [64, 64]
kernel_sizes: [9, 7]
# Without it the 7x7 filters do not fit a 21x21 crop.
ceil_mode: true
hidden: []
