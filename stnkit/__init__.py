"""Spatial transformers for PyTorch, on fast CUDA and CPU kernels."""

from stnkit import functional, nn, reference
from stnkit.nn import Affine, AffineGrid, AntialiasResize, GridSampler, SpatialTransformer, Warp

__all__ = [
    "Affine",
    "AffineGrid",
    "AntialiasResize",
    "GridSampler",
    "SpatialTransformer",
    "Warp",
    "functional",
    "nn",
    "reference",
]
