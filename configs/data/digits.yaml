_target_: stnkit.data.DistortedImages
source: digits
root: ~/.cache/stnkit
batch_size: 64
evaluation_batch_size: 500
# There are only 270 validation and 360 test digits.
evaluation_copies: 10
distortion:
  _target_: stnkit.data.RotateTranslateScale
  canvas_size: [42, 42]
  max_degrees: 45
  min_scale: 0.7
  max_scale: 1.2
  max_shift_px: 7
