_target_: stnkit.Rigid
max_degrees: null
max_shift: null
