# One crop, and one label, for each step (Sønderby et al., 2015).
defaults:
  - stn
  - _self_
  - override arrangement: recurrent

localizer_size: 0.5
sequence: true
fused: true
antialias: true
