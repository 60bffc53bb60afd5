# @package _global_
defaults:
  - mnist
