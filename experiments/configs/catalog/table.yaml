# The fields, and their defaults, are those of `Workload` in speed/workload.py.
warp-digits: {op: warp, input: [256, 1, 42, 42], output: [28, 28]}
warp-photos: {op: warp, input: [128, 3, 224, 224], output: [224, 224]}
warp-photos-cudnn: {op: warp, input: [128, 3, 224, 224], output: [224, 224], align_corners: true}
warp-crop: {op: warp, input: [64, 3, 448, 448], output: [224, 224], motion: crop}
warp-features: {op: warp, input: [32, 64, 128, 128], output: [128, 128]}
warp-features-cl:
  {op: warp, input: [64, 256, 56, 56], output: [56, 56], dtype: bfloat16, channels_last: true}
warp-bicubic:
  {op: warp, input: [8, 3, 1024, 1024], output: [1024, 1024], mode: bicubic, padding: border}
warp-volume: {op: warp, input: [2, 1, 160, 192, 224], output: [160, 192, 224]}

sample-flow:
  {op: sample, input: [16, 3, 512, 960], output: [512, 960], padding: border, motion: flow}
sample-features: {op: sample, input: [16, 128, 96, 128], output: [96, 128], motion: flow}
sample-features-cl:
  {op: sample, input: [16, 128, 96, 128], output: [96, 128], motion: flow, dtype: bfloat16,
   channels_last: true}
sample-points: {op: sample, input: [64, 32, 100, 150], output: [3000, 4], motion: random}
sample-bicubic:
  {op: sample, input: [16, 3, 512, 512], output: [512, 512], mode: bicubic, padding: reflection,
   motion: flow}
sample-volume:
  {op: sample, input: [1, 3, 160, 192, 224], output: [160, 192, 224], padding: border, motion: flow}
indexed-text:
  {op: sample, input: [4, 128, 256, 256], output: [8, 32], align_corners: true, motion: boxes,
   crops_per_image: 256}

grid-2d: {op: grid, input: [128, 3, 224, 224], output: [224, 224]}
grid-3d: {op: grid, input: [2, 1, 160, 192, 224], output: [160, 192, 224]}

resize-224: {op: resize, input: [32, 3, 1024, 1024], output: [224, 224], antialias: true}
resize-224-bicubic:
  {op: resize, input: [32, 3, 1024, 1024], output: [224, 224], mode: bicubic, antialias: true}
resize-4k:
  {op: resize, input: [4, 3, 2160, 3840], output: [270, 480], mode: bicubic, antialias: true}
resize-mild: {op: resize, input: [128, 3, 256, 256], output: [224, 224], antialias: true}
resize-features-cl:
  {op: resize, input: [16, 256, 128, 128], output: [64, 64], antialias: true, dtype: bfloat16,
   channels_last: true}
resize-uint8:
  {op: resize, input: [32, 3, 1080, 1920], output: [224, 224], antialias: true, dtype: uint8,
   channels_last: true}
resize-up: {op: resize, input: [16, 64, 64, 64], output: [256, 256]}
resize-nearest: {op: resize, input: [32, 128, 64, 64], output: [128, 128], mode: nearest}
resize-volume: {op: resize, input: [2, 16, 64, 64, 64], output: [128, 128, 128]}
