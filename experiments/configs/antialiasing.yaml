device: auto # cuda where there is one, else cpu
parts: [quality, recovery, crops, speed, variants, worst_cases]

quality:
  side: 64 # of the output
  samples: 48 # of the truth, along each axis of an output pixel
  truths: [tent, gaussian, box] # the filter over those samples; the first is drawn
  # Input pixels per output pixel along x and y, a rotation, and the slope of the divisor along y.
  maps:
    rotation: {shrink: [1, 1], degrees: 30}
    2x: {shrink: [2, 2]}
    3x turned: {shrink: [3, 3], degrees: 30}
    4x: {shrink: [4, 4]}
    6x turned: {shrink: [6, 6], degrees: 30}
    8x turned: {shrink: [8, 8], degrees: 45}
    16x: {shrink: [16, 16]}
    16x turned: {shrink: [16, 16], degrees: 30}
    squeeze: {shrink: [8, 1]}
    squeeze turned: {shrink: [8, 1], degrees: 30}
    perspective: {shrink: [2.5, 2.5], degrees: 20, tilt: 0.6}
  shown:
    - [zone plate, 16x turned]
    - [zone plate, squeeze turned]
    - [stripes, perspective]
    - [photograph, 6x turned]
    - [photograph, squeeze]

recovery:
  shrinks: [4, 8]
  side: 32
  trials: 500
  # The start is off by up to this angle, this factor, and this share of the side along each axis.
  degrees: 30
  zoom: 1.4
  shift: 0.25
  steps: 300
  learning_rate: 0.03
  seed: 0

crops:
  source: mnist
  root: ~/.cache/stnkit # holds MNIST/raw
  tasks:
    - {canvas: 100, patches: 8, crop: 16}
    - {canvas: 60, patches: 4, crop: 28}
  seeds: [0, 1, 2]
  steps: 3000
  batch: 128
  learning_rate: 3e-3
  localizer_learning_rate: 2e-3

speed:
  input: [64, 3, 1024, 1024]
  output: [224, 224]
  budget_s: 0.05

variants:
  base:
    {input: "${speed.input}", output: "${speed.output}", dtype: float32, channels_last: false,
     grid: false, mode: bilinear, padding_mode: zeros, antialias: true, deterministic: false}
  calls:
    border: {padding_mode: border}
    bfloat16: {dtype: bfloat16}
    channels-last: {channels_last: true}
    unaligned: {input: [64, 3, 1023, 1021]}
    bicubic: {mode: bicubic}
    deterministic: {deterministic: true}
    grid: {grid: true}
    grid, deterministic: {grid: true, deterministic: true}
    volume: {input: [2, 1, 192, 192, 192], output: [64, 64, 64]}
    digits: {input: [256, 1, 42, 42], output: [28, 28]}
    digits, plain: {input: [256, 1, 42, 42], output: [28, 28], antialias: false}
    same size: {input: [128, 3, 224, 224]}
    same size, plain: {input: [128, 3, 224, 224], antialias: false}
  budget_s: 0.01

worst_cases:
  batch: 32
  side: 64
  paddings: [zeros, border, reflection]
  budget_s: 0.01

output_dir: outputs/antialiasing/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${output_dir}
  output_subdir: null
