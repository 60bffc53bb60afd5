_target_: stnkit.Diffeomorphic
size: 4
upsample: 4
steps: 5
max_shift: null
