defaults:
  - _self_
  - /model/classifier@network: small

_target_: stnkit.models.PerPosition
_partial_: true
length: 3
