defaults:
  - _self_
  - localizer: small
  - transform: affine
  - arrangement: single
  - classifier: small

_target_: stnkit.models.TransformerNet
# A size is a list, a fraction of the input's such as 0.5, or null for the input's.
localizer_size: [21, 21]
size: [20, 20]
pool: 1
mode: bilinear
padding_mode: zeros
align_corners: false
# torch has no antialiased sampler to compare with. Turn it on for small crops of large images.
antialias: false
fused: false
separate_localizers: false
sequence: false
shared_layers: 0
