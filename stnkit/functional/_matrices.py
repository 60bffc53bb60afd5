"""Grids from matrices, and matrices to and from pixel units."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stnkit._ops.affine_grid import affine_grid as affine_grid_operator
from stnkit.functional._arguments import (
    SizeLike,
    plain_size,
    rank_of_theta,
    spatial_size,
    substitute_for_kernels,
)
from stnkit.functional._batching import common_batch
from stnkit.functional._frames import frame_of


def affine_grid(theta: Tensor, size: SizeLike, align_corners: bool | None = False) -> Tensor:
    """The grid `theta @ (x, y, z, 1)` over an output's normalized coordinates.

    Args:
        theta: (N, D, D+1) affine or (N, D+1, D+1) projective matrices, or one unbatched. A point
            beyond a projective matrix's horizon is infinite.
        size: The output's spatial size, or torch's (N, C, *spatial).
        align_corners: Whether -1 and 1 are the centres of the end pixels, not their outer edges.

    Returns:
        (N, *spatial, D) in x, y, z order: float64 if `theta` is, and otherwise float32.

    Example:
        >>> affine_grid(torch.tensor([[0.5, 0.0]]), 3, align_corners=True).flatten()
        tensor([-0.5000,  0.0000,  0.5000])
    """
    rank = rank_of_theta(theta)
    batched = theta.dim() == 3
    if not batched:
        theta = theta.unsqueeze(0)
    lengths = plain_size(size)
    if batched and isinstance(lengths, tuple) and len(lengths) == rank + 2:
        theta = common_batch("theta", theta, "size", lengths[0], True)
        lengths = lengths[2:]
    lengths = spatial_size(lengths, rank)
    if theta.dtype.itemsize < 4:
        theta = theta.float()

    plain = substitute_for_kernels(theta)
    make = plain.affine_grid if plain else affine_grid_operator
    grid: Tensor = make(theta, lengths, bool(align_corners))
    return grid if batched else grid.squeeze(0)


def theta_from_pixels(
    matrix: Tensor | ArrayLike,
    input_size: SizeLike,
    output_size: SizeLike,
    align_corners: bool = False,
) -> Tensor:
    """The theta with which `warp` does what OpenCV's `warpAffine` or `warpPerspective` does.

    Args:
        matrix: (N, D, D+1) or (N, D+1, D+1), or one unbatched. As in OpenCV, it maps input pixels
            to output pixels, x first, with pixel centres at whole numbers.
        input_size: The input's spatial size, height before width.
        output_size: The output's.
        align_corners: The convention that theta will be used with.

    Example:
        >>> theta_from_pixels(torch.tensor([[1.0, 2.0]]), 8, 8)  # two pixels to the right
        tensor([[ 1.0000, -0.5000]])
    """
    matrix = torch.as_tensor(matrix)
    if not matrix.is_floating_point() and not matrix.is_complex():
        matrix = matrix.float()
    square, to_input, to_output = _homogeneous(
        "matrix", matrix, input_size, output_size, align_corners
    )
    forward = _product(square, to_input)
    return _like(_product(_inverse("matrix", forward), to_output), matrix)


def theta_to_pixels(
    theta: Tensor, input_size: SizeLike, output_size: SizeLike, align_corners: bool = False
) -> Tensor:
    """OpenCV's matrix for `theta`, from input pixels to output pixels. See `theta_from_pixels`."""
    square, to_input, to_output = _homogeneous(
        "theta", theta, input_size, output_size, align_corners
    )
    backward = _product(to_input, square)
    return _like(_product(to_output, _inverse("theta", backward)), theta)


def _homogeneous(
    name: str, matrix: Tensor, input_size: SizeLike, output_size: SizeLike, align_corners: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`matrix` made square, and the maps from normalized coordinates to each image's pixels."""
    rank = rank_of_theta(matrix, name)
    # Translations of thousands of pixels cancel, which float32 would do badly.
    dtype = torch.float32 if substitute_for_kernels(matrix) else torch.float64
    identity = torch.eye(rank + 1, dtype=dtype, device=matrix.device)
    last_row = identity[matrix.shape[-2] :].expand(*matrix.shape[:-2], -1, -1)

    def to_pixels(size_name: str, size: SizeLike) -> Tensor:
        lengths = spatial_size(size, rank, size_name)[::-1]
        if align_corners and 1 in lengths:
            raise ValueError(f"{size_name} must be at least 2 with align_corners, got {size}")
        frames = [frame_of(length, align_corners) for length in lengths]
        rows = [identity[a] * f.scale + identity[rank] * f.centre for a, f in enumerate(frames)]
        return torch.stack([*rows, identity[rank]])

    square = torch.cat([matrix.to(dtype), last_row], -2)
    return square, to_pixels("input_size", input_size), to_pixels("output_size", output_size)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Element-wise, because autocast and TF32 would round a matrix product."""
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)


def _inverse(name: str, matrix: Tensor) -> Tensor:
    """A singular matrix is an error on the CPU, and NaN where looking would mean waiting."""
    inverse, failed = torch.linalg.inv_ex(matrix)
    can_look = not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())
    if matrix.is_cpu and can_look and failed.any():
        raise ValueError(f"{name} must be invertible, got a singular one")
    return torch.where(failed[..., None, None] != 0, torch.nan, inverse)


def _like(square: Tensor, matrix: Tensor) -> Tensor:
    return square[..., : matrix.shape[-2], :].to(torch.promote_types(matrix.dtype, torch.float32))
