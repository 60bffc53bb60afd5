_target_: stnkit.data.RotateTranslateScale
canvas_size: [28, 28]
max_degrees: 90
min_scale: 1.0
max_scale: 1.0
max_shift_px: 0
