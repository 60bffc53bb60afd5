"""Brings grids, matrices and indices to the batched shapes that the kernels take."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stnkit.functional._arguments import RANKS, require_float, require_same_device, require_tensor


def rank_of_grid(grid: Tensor) -> int:
    require_float("grid", grid)
    shape = grid.shape
    for rank in RANKS:
        if shape and shape[-1] == rank:
            return rank
    raise ValueError(f"grid must have 1, 2 or 3 coordinates on its last axis, got {tuple(shape)}")


def is_batched(input: Tensor, rank: int, name: str, coordinates: Tensor) -> bool:
    axes = input.dim()
    if axes != rank + 2 and axes != rank + 1:
        raise ValueError(
            f"input must have {rank + 2} axes, or {rank + 1} if unbatched, for the {rank}D {name} "
            f"{tuple(coordinates.shape)}, got {tuple(input.shape)}"
        )
    return axes == rank + 2


def _require_index(index: Tensor, batched: bool, name: str, image: Tensor) -> None:
    require_tensor("index", index)
    if index.dtype is not torch.int64 and index.dtype is not torch.int32:
        raise TypeError(f"index must be int32 or int64, got {index.dtype}")
    if index.dim() != 1:
        raise ValueError(f"index must have one axis, got {tuple(index.shape)}")
    if not batched:
        raise ValueError(f"index needs a batch axis on {name}, got {tuple(image.shape[1:])}")
    require_same_device("index", index, name, image)


def common_batch(name: str, tensor: Tensor, other: str, batch: int, fixed: bool) -> Tensor:
    """`tensor`, broadcast to `batch`. A `batch` of 1 gives way instead, unless it is `fixed`."""
    own = tensor.shape[0]
    if own == batch or (batch == 1 and not fixed):
        return tensor
    if own == 1:
        return tensor.expand(batch, *tensor.shape[1:])
    raise ValueError(
        f"{name} must have a batch of 1 or, like {other}, {batch}, got {tuple(tensor.shape)}"
    )


def with_output_batch(
    name: str, coordinates: Tensor, other: str, image: Tensor, index: Tensor | None, batched: bool
) -> Tensor:
    """`coordinates`, with a grid or matrix for each entry of `index` or, with none, of `image`."""
    if index is None:
        return common_batch(name, coordinates, other, image.shape[0], False)
    _require_index(index, batched, other, image)
    return common_batch(name, coordinates, "index", index.shape[0], True)


def is_point_list(points: Sequence[int], rank: int) -> bool:
    """Also for one laid out as a row or a column, which is how torch's `grid_sample` takes it."""
    return len(points) != rank or (rank > 1 and sum(1 for length in points if length != 1) < 2)


def require_image_shaped(grid: Tensor, coordinates: str, antialias: bool = False) -> None:
    points, rank = grid.shape[1:-1], grid.shape[-1]
    if coordinates == "displacement" and len(points) != rank:
        raise ValueError(
            f"coordinates='displacement' needs a grid with {rank} spatial axes, got {tuple(points)}"
        )
    if antialias and is_point_list(points, rank):
        raise ValueError(
            f"antialias=True needs a grid with {rank} spatial axes that is more than one line, "
            f"since a list of points has no neighbours to take footprints from, got {tuple(points)}"
        )


def as_spatial(points: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """Any number of axes of points, as exactly `rank` of them."""
    extra = len(points) - rank
    if extra <= 0:
        return (1,) * -extra + tuple(points)
    return (math.prod(points[: extra + 1]), *points[extra + 1 :])
