_target_: stnkit.SpatialTransformer
_partial_: true
