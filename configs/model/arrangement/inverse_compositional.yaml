_target_: stnkit.InverseCompositionalTransformer
_partial_: true
steps: 4
