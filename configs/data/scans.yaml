# Your own pictures or NIfTI volumes, for experiment=registration.
_target_: stnkit.registration.ScanPairs
root: ???
size: null      # by default that of the first fixed scan
atlas: null     # a file that is the fixed scan of every pair
atlas_labels: null
start: headers  # or centres
validation_fraction: 0.15
test_fraction: 0.15
batch_size: 1
evaluation_batch_size: 1
workers: null
