# @package _global_
# Sønderby et al. (2015): a GRU frames each digit of a cluttered row in turn. Its baselines are
# model=sequence_stn and model=sequence_cnn.
defaults:
  - override /data/distortion: sequence
  - override /model: recurrent

task:
  localizer_lr_scale: 0.1
