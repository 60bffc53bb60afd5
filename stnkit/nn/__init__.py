"""Layers and transforms."""

from stnkit.nn.layers import AffineGrid, AntialiasResize, GridSampler, Warp
from stnkit.nn.transformer import SpatialTransformer
from stnkit.nn.transforms import Affine, AffineMap, Parameterization, Transform

__all__ = [
    "Affine",
    "AffineGrid",
    "AffineMap",
    "AntialiasResize",
    "GridSampler",
    "Parameterization",
    "SpatialTransformer",
    "Transform",
    "Warp",
]
