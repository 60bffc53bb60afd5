# @package _global_
# After Esteves et al. (2018): log-polar sampling about a heat map's centroid turns rotation and
# scale into shifts. Unlike theirs, the classifier does not wrap around along the angle.
defaults:
  - override /model/localizer: centroid
  - override /model/transform: log_polar

model:
  size: [28, 28]
  transform:
    min_radius: 0.04
    max_radius: 0.6
task:
  localizer_lr_scale: 1.0
