device: auto # cuda where there is one, else cpu
threads: null # CPU threads; null leaves torch's choice

# The smallest sizes. The fields are those of `Workload` in speed/workload.py.
workloads:
  warp: {op: warp, input: [1, 3, 300, 300], output: [300, 300]}
  sample: {op: sample, input: [1, 3, 300, 300], output: [300, 300], motion: flow}
  resize: {op: resize, input: [1, 3, 400, 400], output: [170, 170], antialias: true}
steps: 2 # each has ten times the work of the last
seed: 0

budget_s: 0.3 # per measurement
output_dir: outputs/kernel_scaling/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${output_dir}
  output_subdir: null
