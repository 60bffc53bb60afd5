_target_: stnkit.Translation
max_shift: null
