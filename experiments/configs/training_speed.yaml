overrides: [experiment=paper/st_cnn] # of `stnkit train`; its data must be RTS
root: ~/.cache/stnkit # holds MNIST/raw
device: auto # cuda where there is one, else cpu
workers: 8 # of the DataLoader

# Timed steps of each contender; 0 leaves it out.
steps:
  lightning_loader: 300
  lightning_device_data: 400
  handwritten_graph: 1000
  stnkit_without_graph: 500
  stnkit: 20000
warmup_steps: 30 # before the clock starts, for the plain-torch baselines only

output_dir: outputs/training_speed/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${output_dir}
  output_subdir: null
