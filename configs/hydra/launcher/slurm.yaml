# One Slurm job for each run of a sweep, with one task and one GPU for each device.
defaults:
  - submitit_slurm

name: stnkit
nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 8
timeout_min: 240
# A job that runs out of time saves, and is queued again up to this many times.
max_num_timeout: 10
