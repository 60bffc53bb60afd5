# @package _global_
trainer:
  max_steps: 7000
  val_check_interval: 500
