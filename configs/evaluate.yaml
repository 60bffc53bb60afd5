# Scores a checkpoint on the test data of its run.

checkpoint: ???     # such as RUN/checkpoints/best.ckpt
input: null         # a folder of class folders, to score in place of the run's test data
output_dir: null    # where to write metrics.json as well
data: {}            # changes to the run's data settings, such as data.root=DIR
backend: null       # stnkit or torch; by default the run's
trusted: false      # let the checkpoint import and call code from outside stnkit
threads: null       # CPU threads; by default the run's
trainer:
  accelerator: auto   # cpu, gpu, or auto for a GPU if there is one
  devices: 1          # [N] picks GPU number N; only one device is ever used
  precision: 32-true  # or bf16-mixed, 16-mixed
