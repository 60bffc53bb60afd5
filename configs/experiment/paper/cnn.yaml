# @package _global_
# CNN of Jaderberg et al. (2015).
defaults:
  - override /data: mnist
  - override /model: paper_cnn
  - override /optimizer: sgd
  - override /recipe: paper
