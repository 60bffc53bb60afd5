_target_: stnkit.ParallelTransformer
_partial_: true
heads: 2
