second-order-warp: {op: warp, input: [32, 3, 224, 224], output: [224, 224], passes: [second_order]}
second-order-sample:
  {op: sample, input: [8, 16, 256, 256], output: [256, 256], motion: flow, passes: [second_order]}

deterministic-warp:
  {op: warp, input: [128, 3, 224, 224], output: [224, 224], padding: border, deterministic: true,
   passes: [everything]}
deterministic-flow:
  {op: sample, input: [16, 3, 512, 960], output: [512, 960], motion: flow, deterministic: true,
   passes: [everything]}
deterministic-features-cl:
  {op: sample, input: [16, 128, 96, 128], output: [96, 128], motion: flow, dtype: bfloat16,
   channels_last: true, deterministic: true, passes: [everything]}
deterministic-points:
  {op: sample, input: [64, 32, 100, 150], output: [3000, 4], motion: random, deterministic: true,
   passes: [everything]}

splat-flow:
  {op: splat, input: [16, 3, 512, 960], output: [512, 960], motion: flow, deterministic: true}
splat-points: {op: splat, input: [64, 32, 3000, 4], output: [100, 150], motion: random}

indexed-warp:
  {op: warp, input: [8, 3, 1024, 1024], output: [64, 64], motion: boxes, crops_per_image: 256}
indexed-one-image:
  {op: sample, input: [1, 64, 200, 300], output: [14, 14], motion: boxes, crops_per_image: 2000}
