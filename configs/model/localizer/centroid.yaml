# For model/transform=log_polar or translation.
_target_: stnkit.models.HeatMapCentroid
_partial_: true
channels: [16, 16]
