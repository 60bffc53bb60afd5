# Generated pairs for experiment=registration. Three lengths give volumes.
_target_: stnkit.registration.GeneratedPairs
size: [48, 48]
affine: 0.04
bend: 0.08
batch_size: 8
evaluation_batch_size: 16
evaluation_pairs: 64
workers: 0
