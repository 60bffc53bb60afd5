device: auto # cuda where there is one, else cpu
seed: 0
dtypes: [float64, float32, float16, bfloat16, uint8]
worse_factor: 2.0 # materially worse: this many times torch's error, and more than rounding

# The fields are those of `Workload` in speed/workload.py.
cases:
  grid-2d: {op: grid, input: [4, 1, 200, 300], output: [200, 300]}
  grid-3d: {op: grid, input: [2, 1, 30, 40, 50], output: [30, 40, 50], align_corners: true}
  warp-bilinear: {op: warp, input: [8, 3, 150, 200], output: [100, 120]}
  warp-bicubic: {op: warp, input: [8, 3, 150, 200], output: [60, 70], mode: bicubic, padding: border}
  warp-magnified: {op: warp, input: [8, 3, 32, 32], output: [128, 128], zoom: 0.1}
  warp-volume: {op: warp, input: [4, 2, 20, 30, 40], output: [20, 25, 30]}
  sample-nearest: {op: sample, input: [2, 3, 150, 200], output: [150, 200], mode: nearest}
  sample-flow: {op: sample, input: [2, 3, 150, 600], output: [150, 600], motion: flow}
  sample-bicubic:
    {op: sample, input: [2, 3, 150, 200], output: [100, 120], mode: bicubic, padding: reflection,
     motion: random}
  sample-features-cl:
    {op: sample, input: [2, 32, 48, 64], output: [48, 64], motion: flow, channels_last: true}
  splat-flow: {op: splat, input: [2, 3, 150, 200], output: [150, 200], motion: flow}
  resize-bilinear: {op: resize, input: [2, 3, 300, 500], output: [70, 90], antialias: true}
  resize-bicubic:
    {op: resize, input: [2, 3, 300, 500], output: [11, 13], mode: bicubic, antialias: true}
  resize-lanczos:
    {op: resize, input: [2, 3, 300, 500], output: [130, 170], mode: lanczos, antialias: true}
  resize-area: {op: resize, input: [2, 3, 300, 500], output: [70, 90], mode: area}
  resize-up: {op: resize, input: [2, 3, 30, 50], output: [230, 370]}
  resize-volume: {op: resize, input: [1, 2, 20, 30, 40], output: [50, 45, 33]}

output_dir: outputs/kernel_accuracy/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${output_dir}
  output_subdir: null
