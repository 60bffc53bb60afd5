_target_: stnkit.models.Backbone
_partial_: true
name: resnet18
weights: null
