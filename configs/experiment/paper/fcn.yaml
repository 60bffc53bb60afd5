# @package _global_
# FCN of Jaderberg et al. (2015), at about 400,000 parameters on RTS data.
defaults:
  - override /data: mnist
  - override /model: paper_fcn
  - override /optimizer: sgd
  - override /recipe: paper

model:
  hidden: [200, 200]
