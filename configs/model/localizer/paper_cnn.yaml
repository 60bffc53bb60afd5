_target_: stnkit.models.ConvNet
_partial_: true
channels: [20, 20]
kernel_sizes: [5, 5]
pools: [2, 1]
hidden: [20]
