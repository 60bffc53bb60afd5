# @package _global_
# Two heads on one fully connected localiser, within 400,000 parameters, on addition data.
defaults:
  - override /data: mnist
  - override /model: st_fcn
  - override /data/distortion: addition
  - override /model/arrangement: parallel
  - override /optimizer: muon
  - override /recipe: fast

model:
  localizer_size: [16, 16]
  size: [14, 14]
  localizer:
    hidden: [224, 160, 96]
    batch_norm: true
  classifier:
    hidden: [192, 192, 160]
    batch_norm: true
