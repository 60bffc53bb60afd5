# RECIPE/ROW/COLUMN or RECIPE/ROW/COLUMN/SEED, with * for any. Overrides of `stnkit train` may
# follow, after spaces: 'fast/cnn/rts optimizer.lr=0.003'. Runs start in this order.
cells:
  - paper/cnn/rts
  - paper/st_cnn_affine/rts
  - fast/*/*
  - fast/st_cnn_affine/*/1
  - fast/st_cnn_affine/*/2
  # A milder reading of the P data: see the deviations.
  - fast/fcn/p data.distortion.canvas_size=[42,42] model.hidden=[160,256,256]
  - fast/cnn/p data.distortion.canvas_size=[42,42]
  - fast/st_*/p data.distortion.canvas_size=[42,42]
pictured: [fast/st_cnn_affine/r, fast/st_cnn_affine/rts, fast/st_cnn_projective/p,
  fast/st_cnn_thin_plate/e, fast/st_cnn_affine/cluttered, fast/parallel_thin_plate/addition]
overrides: [] # for every run
test: true # false never reads the test data, and is how recipes are tuned

root: ~/.cache/stnkit # holds MNIST/raw
device: auto # cuda where there is one, else cpu
lanes: 8 # runs on the GPU at a time
deadline_s: null # stop after this long; the same command goes on from each run's last validation
output_dir: outputs/distorted_mnist

columns: {r: R, rts: RTS, p: P, e: E, cluttered: cluttered, addition: addition}

# `paper` is the test error in % of Jaderberg et al. (2015). They do not name the transform of
# their cluttered runs.
rows:
  st_cnn_affine:
    title: ST-CNN affine
    network: st_cnn
    transform: affine
    paper: {r: 0.7, rts: 0.5, p: 0.8, e: 1.2, cluttered: 1.7}
  st_cnn_projective:
    title: ST-CNN projective
    network: st_cnn
    transform: projective
    paper: {r: 0.8, rts: 0.6, p: 0.8, e: 1.3}
  st_cnn_thin_plate:
    title: ST-CNN thin-plate
    network: st_cnn
    transform: thin_plate
    paper: {r: 0.7, rts: 0.5, p: 0.8, e: 1.1}
  st_fcn_affine:
    title: ST-FCN affine
    network: st_fcn
    transform: affine
    paper: {r: 1.2, rts: 0.8, p: 1.5, e: 2.7, cluttered: 2.0, addition: 22.6}
  st_fcn_projective:
    title: ST-FCN projective
    network: st_fcn
    transform: projective
    paper: {r: 1.3, rts: 0.9, p: 1.4, e: 2.6, addition: 18.5}
  st_fcn_thin_plate:
    title: ST-FCN thin-plate
    network: st_fcn
    transform: thin_plate
    paper: {r: 1.1, rts: 0.8, p: 1.4, e: 2.4, addition: 19.1}
  parallel_affine:
    title: 2 ST-FCN affine
    network: parallel
    transform: affine
    paper: {addition: 9.0}
  parallel_projective:
    title: 2 ST-FCN projective
    network: parallel
    transform: projective
    paper: {addition: 5.9}
  parallel_thin_plate:
    title: 2 ST-FCN thin-plate
    network: parallel
    transform: thin_plate
    paper: {addition: 5.8}
  cnn:
    title: CNN
    network: cnn
    paper: {r: 1.2, rts: 0.8, p: 1.5, e: 1.4, cluttered: 3.5, addition: 14.7}
  fcn:
    title: FCN
    network: fcn
    paper: {r: 2.1, rts: 5.2, p: 3.1, e: 3.2, cluttered: 13.2, addition: 47.7}

# What a canvas needs changed in an experiment, which suits RTS data. Mostly, the parameter count.
adjustments:
  paper/fcn/[rpe]: ["model.hidden=[256,256]"]
  paper/fcn/[ca]*: ["model.hidden=[128,128]"]
  paper/st_*/[rpe]: [model.pool=1]
  paper/st_fcn*/addition: ["model.size=[28,28]", model.pool=1, "model.classifier.hidden=[160,160]"]
  fast/fcn/[rpe]: ["model.hidden=[304,256,256]"]
  fast/fcn/[ca]*: ["model.hidden=[96,160,160]"]
  fast/st_fcn*/cluttered: ["model.localizer_size=[24,24]", "model.size=[16,16]"]
  fast/st_fcn*/addition: ["model.localizer_size=[12,12]", "model.size=[16,16]"]
  fast/st_cnn*/cluttered: ["model.localizer_size=[30,30]", "model.localizer.hidden=[48]"]

deviations:
  - The last 5,000 training digits validate, so 55,000 train. The weights that validate best are tested.
  - The paper gives no canvas for R, P and E. Ours is 28x28, whose corners (P) or lattice (E) the noise moves.
  - The paper's figures are means of three seeds. Ours are one seed, but for the fast ST-CNN affine row.
  - Recipe paper adds momentum 0.9, which the paper does not give, and runs the localiser at a tenth of the rate.
  - Its convolutions have 64 filters, pool in ceil mode, and multiply in TF32.
  - Recipe fast keeps the data, the 400,000 parameters and each row's kind of network, and nothing else.

hydra:
  run:
    dir: ${output_dir}
  output_subdir: null
