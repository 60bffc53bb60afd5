defaults:
  - rts@term
  - _self_

_target_: stnkit.data.Addition
terms: 2
