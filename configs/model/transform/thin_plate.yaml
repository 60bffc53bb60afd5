_target_: stnkit.ThinPlateSpline
control_points: 4
margin: 0.0
max_shift: null
