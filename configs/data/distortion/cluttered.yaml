_target_: stnkit.data.Cluttered
subject:
  _target_: stnkit.data.RotateTranslateScale
  canvas_size: [60, 60]
  max_degrees: 0
  min_scale: 1.0
  max_scale: 1.0
  max_shift_px: 16
patches: 6
patch_px: 6
