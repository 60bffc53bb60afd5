_target_: stnkit.LogPolar
min_radius: 0.03
max_radius: 1.0
max_shift: 1.0
