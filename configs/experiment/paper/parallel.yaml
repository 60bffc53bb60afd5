# @package _global_
# Two ST-FCN side by side, on the addition data of Jaderberg et al. (2015).
defaults:
  - override /data: mnist
  - override /model: st_fcn
  - override /data/distortion: addition
  - override /model/arrangement: parallel
  - override /optimizer: sgd
  - override /recipe: paper

model:
  size: [28, 28]
  pool: 2
