_target_: stnkit.registration.Registration
similarity: correlation  # or mse
smoothness: null         # by default 1 for correlation and 0.05 for mse
window: 9
cuda_graph: true
