# A baseline for `recurrent`, with no transformer.
defaults:
  - _self_
  - classifier@network: small

_target_: stnkit.models.PerPosition
length: 3
