_target_: stnkit.ThinPlateSpline
# Ten points along the top edge and ten along the bottom, as in RARE and ASTER.
control_points: [2, 10]
margin: 0.0
max_shift: null
