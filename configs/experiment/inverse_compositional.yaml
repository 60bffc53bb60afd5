# @package _global_
# Lin and Lucey (2017): one localiser refines a projective warp over four steps.
defaults:
  - override /data/distortion: p
  - override /model/arrangement: inverse_compositional
  - override /model/transform: projective

model:
  localizer_size: [20, 20]
  fused: true
task:
  localizer_lr_scale: 0.1
