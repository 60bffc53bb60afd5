# The time and memory of a registration step, on stnkit's operators and on torch's.
device: auto
size: [160, 192, 224]
warmup_steps: 2
timed_steps: 10
# Overrides of `stnkit train experiment=registration`.
cases:
  affine: [model.transform=affine]
  dense: [model.transform=dense]
  diffeomorphic: []
  diffeomorphic, MSE: [task.similarity=mse]
  diffeomorphic, full-size field: [model.network.output_level=0]

output_dir: outputs/registration_speed/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${output_dir}
  output_subdir: null
