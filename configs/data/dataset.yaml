_target_: stnkit.data.ImageDatasets
train:
  _target_: ???
validation: null
test: null
classes: null
size: null
channels: null
batch_size: 32
evaluation_batch_size: 64
# Held out of train, for a split that has no data set of its own.
validation_fraction: 0.15
test_fraction: 0.15
augment: null
workers: null
