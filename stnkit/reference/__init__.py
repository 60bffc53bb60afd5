"""The operators' mathematics in plain torch, independent of the kernels.

This is the oracle of the tests and the implementation on devices that have no kernels. It is
slow, and checks no arguments: tensors are batched and modes have their canonical names. It is
differentiable to any order, but antialiased sampling only to the second by its coordinates. It
uses no matrix product, so autocast and TF32 cannot lower its precision.
"""

from .coordinates import affine_grid
from .resizing import resize
from .sampling import grid_sample, splat, warp

__all__ = ["affine_grid", "grid_sample", "resize", "splat", "warp"]
