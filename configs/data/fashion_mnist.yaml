defaults:
  - mnist
  - _self_

source: fashion_mnist
