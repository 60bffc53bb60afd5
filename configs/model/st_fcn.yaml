# ST-FCN of Jaderberg et al. (2015). They use pool: 2 on RTS and cluttered data.
defaults:
  - stn
  - _self_
  - override localizer: paper_fcn
  - override classifier: paper_fcn

localizer_size: null
size: null
fused: true
