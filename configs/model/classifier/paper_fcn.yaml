_target_: stnkit.models.FullyConnected
_partial_: true
hidden: [256, 256]
