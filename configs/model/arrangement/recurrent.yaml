_target_: stnkit.RecurrentTransformer
_partial_: true
steps: 3
features: 128
