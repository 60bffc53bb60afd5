# A transformer in front of a torchvision network.
defaults:
  - stn
  - _self_
  - override classifier: backbone

localizer_size: [48, 48]
size: null
fused: true
