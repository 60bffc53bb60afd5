# @package _global_
# Unsupervised registration. Add data=scans data.root=DIR for your own images or volumes.
defaults:
  - override /data: shapes
  - override /model: registration
  - override /task: registration
