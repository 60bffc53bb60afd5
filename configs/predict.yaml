# Applies a checkpoint to images, and writes predictions.csv and the warped images.

checkpoint: ???     # such as RUN/checkpoints/best.ckpt
input: ???          # a file, or a folder to search at every depth
output_dir: ???     # earlier predictions in it are never replaced
warped: true        # false writes predictions.csv alone
batch_size: 64
workers: null       # processes that read images, and threads that write them; by default one a core, up to 8
trusted: false      # let the checkpoint import and call code from outside stnkit
threads: null       # CPU threads; by default the run's
trainer:
  accelerator: auto   # cpu, gpu, or auto for a GPU if there is one
  devices: 1          # [N] picks GPU number N; only one device is ever used
  precision: 32-true  # or bf16-mixed, 16-mixed

# Registration only.
fixed: null         # the image or volume that input is aligned to
labels: null        # the labels of input, to warp with it
fixed_labels: null  # the labels of fixed, to measure Dice against
start: null         # headers, or centres to ignore where they place the volumes; by default the run's
