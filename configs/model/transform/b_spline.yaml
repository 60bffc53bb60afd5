_target_: stnkit.BSpline
control_points: 5
max_shift: null
