_target_: stnkit.models.Backbone
name: resnet18
weights: null
