_target_: stnkit.Affine
max_change: null
max_shift: null
