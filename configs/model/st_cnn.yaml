# ST-CNN of Jaderberg et al. (2015). They use pool: 2 on RTS and cluttered data.
defaults:
  - stn
  - _self_
  - override localizer: paper_cnn
  - override classifier: paper_cnn

localizer_size: 0.5
size: null
fused: true
