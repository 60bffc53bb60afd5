_target_: stnkit.models.FullyConnected
hidden: [200, 200]
