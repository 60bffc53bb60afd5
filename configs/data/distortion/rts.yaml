_target_: stnkit.data.RotateTranslateScale
canvas_size: [42, 42]
max_degrees: 45
min_scale: 0.7
max_scale: 1.2
max_shift_px: 7
