# So little work that the wall time is the host's cost of a call.
tiny-warp: {op: warp, input: [2, 1, 8, 8], output: [8, 8]}
tiny-sample: {op: sample, input: [2, 1, 8, 8], output: [8, 8]}
tiny-grid: {op: grid, input: [2, 1, 8, 8], output: [8, 8]}
tiny-resize: {op: resize, input: [2, 1, 8, 8], output: [4, 4], antialias: true}
