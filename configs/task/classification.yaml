_target_: stnkit.training.classification.Classification
localizer_lr_scale: 0.3
label_smoothing: 0.1
cuda_graph: true
