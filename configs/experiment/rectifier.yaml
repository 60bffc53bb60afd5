# @package _global_
# The thin-plate spline of RARE and ASTER, 20 points and a 32x100 output, on a sloping row of digits.
defaults:
  - override /data/distortion: sequence
  - override /model: sequence_stn
  - override /model/transform: thin_plate_text

model:
  localizer_size: 0.3
  size: [32, 100]
  antialias: false
task:
  localizer_lr_scale: 0.1
