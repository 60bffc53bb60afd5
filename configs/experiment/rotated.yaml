# @package _global_
# The R data of Jaderberg et al. (2015): rotation alone, by up to a quarter turn either way.
data:
  distortion:
    max_degrees: 90
    min_scale: 1.0
    max_scale: 1.0
    max_shift_px: 0
