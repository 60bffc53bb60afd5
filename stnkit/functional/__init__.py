"""Warping, sampling and resizing, in 1D, 2D and 3D.

`affine_grid`, `grid_sample` and `interpolate` are drop-ins for their namesakes in
`torch.nn.functional`. Coordinates are ordered x, y, z, and sizes as a tensor's axes are.
"""

from stnkit.functional._matrices import affine_grid, theta_from_pixels, theta_to_pixels
from stnkit.functional._resizing import interpolate, resize
from stnkit.functional._sampling import grid_sample, warp
from stnkit.functional._splatting import splat

__all__ = [
    "affine_grid",
    "grid_sample",
    "interpolate",
    "resize",
    "splat",
    "theta_from_pixels",
    "theta_to_pixels",
    "warp",
]
