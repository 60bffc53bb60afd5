_target_: stnkit.Dense
size: 4
max_shift: null
