defaults:
  - distortion: rts
  - _self_

_target_: stnkit.data.DistortedImages
source: digits
root: ~/.cache/stnkit
batch_size: 64
evaluation_batch_size: 500
# There are only 270 validation and 360 test digits.
evaluation_copies: 10
