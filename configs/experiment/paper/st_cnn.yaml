# @package _global_
# ST-CNN of Jaderberg et al. (2015). They pool the crop on RTS and cluttered data only.
defaults:
  - override /data: mnist
  - override /model: st_cnn
  - override /optimizer: sgd
  - override /recipe: paper

model:
  pool: 2
