_target_: stnkit.data.Elastic
canvas_size: [28, 28]
min_scale: 0.75
max_scale: 1.0
deviation_px: 1.5
points_per_side: 4
