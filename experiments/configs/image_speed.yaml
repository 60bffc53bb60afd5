# Each folder is made of generated pictures: pixels is their (H, W).
folders:
  - { pixels: [64, 64], format: png, size: [64, 64], counts: [100, 10000] }
  - { pixels: [375, 500], format: jpg, size: [224, 224], counts: [100, 10000] }
  - { pixels: [3000, 4000], format: jpg, size: [224, 224], counts: [100] }

parts: [loader, predict]
workers: 0 # 0 times one process, which other programs on the machine disturb least
accelerator: cpu
train: [] # overrides for the model that predicts, such as [model=st_backbone]
output_dir: outputs/image_speed/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${output_dir}
  output_subdir: null
