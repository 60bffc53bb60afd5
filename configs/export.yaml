# Writes a checkpoint's model as ONNX, in standard operators and for any batch size.

checkpoint: ???     # such as RUN/checkpoints/best.ckpt
output: ???         # a new file, such as model.onnx
trusted: false      # let the checkpoint import and call code from outside stnkit
