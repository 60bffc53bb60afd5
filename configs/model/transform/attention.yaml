_target_: stnkit.Attention
isotropic: true
min_scale: null
max_scale: null
max_shift: null
