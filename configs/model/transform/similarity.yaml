_target_: stnkit.Similarity
max_degrees: null
min_scale: null
max_scale: null
max_shift: null
