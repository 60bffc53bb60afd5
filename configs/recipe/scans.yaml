# @package _global_
optimizer:
  lr: 0.001
trainer:
  max_steps: 10000
  val_check_interval: 500
