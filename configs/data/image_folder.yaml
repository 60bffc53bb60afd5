_target_: stnkit.data.ImageFolder
root: ???
size: [64, 64]
channels: 3
batch_size: 32
evaluation_batch_size: 64
# Held out of each class, for a split that has no folder of its own.
validation_fraction: 0.15
test_fraction: 0.15
augment: null
workers: null
