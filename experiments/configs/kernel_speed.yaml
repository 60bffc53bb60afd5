defaults:
  - catalog@catalog.table: table
  - catalog@catalog.tiny: tiny
  - catalog@catalog.extras: extras
  - _self_

device: auto # cuda where there is one, else cpu
threads: null # CPU threads, for every contender alike; null leaves torch's choice

# Groups (table, tiny, extras), names or patterns: [tiny,warp-photos,resize-*].
# null means all of them, or none when `own` or `sweep` is given.
workloads: null
own: [] # your shapes: [{op:warp,input:[8,3,100,100],output:[64,64],mode:bicubic}]
sweep: 0 # this many random workloads
sweep_elements: null # the largest tensor of a sweep; null picks one to suit the device
seed: 0
batch_divisor: 1 # shrinks every batch, for a quick look on a small machine

passes: [forward, coordinates, everything, second_order] # a workload runs those that it has
# Any of torch, compile, cvcuda, cvcuda_pillow (its other antialiased resize), opencv, pillow, and
# opencv_into, which is OpenCV writing into an existing output and so spared its page faults.
peers: [torch]

budget_s: 0.03 # per measurement; slow calls are still repeated a few times
deadline_s: null # start nothing new after this long, and report what there is
output_dir: outputs/kernel_speed/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${output_dir}
  output_subdir: null
