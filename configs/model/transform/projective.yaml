_target_: stnkit.Projective
max_change: null
max_shift: null
max_perspective: null
