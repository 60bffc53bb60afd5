# @package _global_
# After Detlefsen et al. (2018): an integrated velocity field, which cannot fold, on elastic data.
defaults:
  - override /data/distortion: e
  - override /model/transform: diffeomorphic
