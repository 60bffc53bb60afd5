# @package _global_
# Tuned on validation data, for models with batch normalisation.
matmul_precision: high
data:
  batch_size: 1024
  evaluation_batch_size: 1000
optimizer:
  lr: 0.01
  momentum: 0.9
  weight_decay: 0.3
schedule:
  warmup_fraction: 0.05
task:
  localizer_lr_scale: 0.3
  label_smoothing: 0.1
trainer:
  max_steps: 6000
  val_check_interval: 2000
  log_every_n_steps: 250
