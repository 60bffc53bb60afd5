# @package _global_
# The schedule of Jaderberg et al. (2015), who give no momentum.
matmul_precision: high
optimizer:
  lr: 0.01
  momentum: 0.9
schedule:
  _target_: stnkit.training.schedules.StepDecay
  warmup_fraction: 0
  stages: 3
  factor: 0.1
task:
  localizer_lr_scale: 0.1
  label_smoothing: 0
trainer:
  max_steps: 150000
  val_check_interval: 10000
  log_every_n_steps: 250
