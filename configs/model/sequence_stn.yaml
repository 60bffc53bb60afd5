# A baseline for `recurrent`, with one crop for the whole sequence.
defaults:
  - stn
  - _self_
  - override classifier: per_position

localizer_size: 0.5
size: 0.5
fused: true
antialias: true
