"""The kernels as torch operators, each with its shape, derivative and batching rules."""
