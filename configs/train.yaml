defaults:
  - _self_
  - data: digits
  - model: stn
  - task: classification
  - optimizer: adamw
  - trainer: default
  # What a data set needs changed in the settings above, if there is a recipe of its name.
  - optional recipe: ${data}
  - experiment: null
  - override hydra/job_logging: none

output_dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
seed: 0
resume: null
backend: stnkit
threads: null
compile: false
matmul_precision: highest
trusted: false

schedule:
  _target_: stnkit.training.schedules.WarmupCosine
  warmup_fraction: 0.1

hydra:
  # Hydra would write these before the folder is known to be free. The run saves config.yaml.
  output_subdir: null
  run:
    dir: ${output_dir}
  sweep:
    dir: ${output_dir}
    subdir: ${hydra.job.num}
  callbacks:
    keep_old_sweeps:
      _target_: stnkit.training.run_folder.KeepOldSweeps
  help:
    template: |
      usage: stnkit train [-m] [--config-dir DIR] [KEY=VALUE ...]

      Trains a model, tests its best checkpoint and writes the results to output_dir.
      -m sweeps over comma-separated values, --config-dir adds your own configs, and
      --cfg job prints the config without running.

      == Groups (GROUP=OPTION) ==

      $APP_CONFIG_GROUPS
      == Keys (KEY=VALUE, or +KEY=VALUE for one not listed) ==

      $CONFIG
