_target_: stnkit.data.Cluttered
subject:
  _target_: stnkit.data.Row
  canvas_size: [100, 100]
  length: 3
  max_degrees: 45
patches: 8
patch_px: 9
