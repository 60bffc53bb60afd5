# @package _global_
threads: 1
trainer:
  max_steps: 500
