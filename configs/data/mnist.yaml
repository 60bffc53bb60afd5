defaults:
  - digits
  - _self_

source: mnist
batch_size: 256
evaluation_copies: 1
