_target_: stnkit.training.optimizers.Muon
lr: 0.01
momentum: 0.9
weight_decay: 0.1
