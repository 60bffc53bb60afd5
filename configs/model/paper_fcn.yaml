_target_: stnkit.models.FullyConnected
hidden: [256, 256]
