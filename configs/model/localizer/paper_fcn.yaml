_target_: stnkit.models.FullyConnected
_partial_: true
hidden: [32, 32, 32]
