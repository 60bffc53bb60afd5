"""Gathering through a stencil, and its transpose."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .coordinates import from_grid, from_theta
from .footprint_stencil import FootprintStencil
from .footprints import jacobian_of_grid, jacobian_of_theta
from .formats import holds_labels, stored_like, working_dtype
from .stencil import Stencil


def _rows(pixel: Tensor, items: Tensor, size: Sequence[int]) -> Tensor:
    """Each point's row in the table (images * pixels, C). A batch of one broadcasts here."""
    return items.long().reshape(-1, *[1] * (pixel.dim() - 1)) * math.prod(size) + pixel


def _gather(input: Tensor, stencil: Stencil, index: Tensor | None, fill: float | Tensor) -> Tensor:
    # Step 1: lay the pixels of all images out as one table with a column per channel.
    dtype = torch.int64 if holds_labels(input) else stencil.fill_weight.dtype
    table = input.to(dtype).movedim(1, -1).flatten(0, -2)
    items = torch.arange(input.shape[0], device=input.device) if index is None else index
    if isinstance(fill, Tensor):
        fill = fill.to(device=input.device, dtype=dtype)
    else:
        fill = torch.full((), fill, dtype=dtype, device=input.device)
    fill_weight = stencil.fill_weight.unsqueeze(-1)

    # Step 2: add up the taps. Selecting, not multiplying by zero, keeps a NaN from leaking.
    total = table.new_zeros(())
    for pixel, weight, inside in stencil:
        rows = _rows(pixel, items, input.shape[2:])
        value = table.index_select(0, rows.flatten()).reshape(*rows.shape, input.shape[1])
        value = torch.where(inside.unsqueeze(-1), value, table.new_zeros(()))
        if holds_labels(input):
            return stored_like(torch.where(fill_weight > 0, fill, value).movedim(-1, 1), input)
        part = torch.where(inside, weight, 0.0).unsqueeze(-1) * value
        total = total + (part.sum(-2) if part.dim() > fill_weight.dim() else part)

    # Step 3: add the fill. A finite one stays in at weight zero, where it still has a slope.
    total = total + fill_weight * torch.where((fill_weight != 0) | fill.isfinite(), fill, 0.0)

    # Step 4: undefined points now hold the fill, which is right only where there is no NaN.
    if input.is_floating_point():
        total = torch.where(stencil.undefined.unsqueeze(-1), math.nan, total)
    return stored_like(total.movedim(-1, 1), input)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    index: Tensor | None = None,
    fill: float | Tensor = 0.0,
    coordinates: str = "normalized",
    antialias: bool = False,
) -> Tensor:
    """Read `input` (N, C, *spatial) at the points of `grid` (N, *points, D)."""
    size = input.shape[2:]
    grid = grid.to(working_dtype(input, grid))
    points = from_grid(grid, size, coordinates, align_corners)
    rules = (size, mode, padding_mode, align_corners)
    if not antialias:
        return _gather(input, Stencil(points, *rules), index, fill)
    jacobian = jacobian_of_grid(grid, size, coordinates, align_corners)
    return _gather(input, FootprintStencil(points, jacobian, *rules), index, fill)


def warp(
    input: Tensor,
    theta: Tensor,
    size: Sequence[int] | None = None,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    index: Tensor | None = None,
    fill: float | Tensor = 0.0,
    antialias: bool = False,
) -> Tensor:
    """Read `input` (N, C, *spatial) where `theta` sends each point of an output of `size`."""
    input_size = input.shape[2:]
    theta = theta.to(working_dtype(input, theta))
    sizes = (input_size, input_size if size is None else size, align_corners)
    points = from_theta(theta, *sizes)
    rules = (input_size, mode, padding_mode, align_corners)
    if not antialias:
        return _gather(input, Stencil(points, *rules), index, fill)
    jacobian = jacobian_of_theta(theta, *sizes)
    return _gather(input, FootprintStencil(points, jacobian, *rules), index, fill)


def splat(
    values: Tensor,
    grid: Tensor,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    index: Tensor | None = None,
    batch_size: int | None = None,
    coordinates: str = "normalized",
) -> Tensor:
    """Add `values` (N, C, *points) into images of `size`, at the points of `grid`."""
    dtype = working_dtype(values, grid)
    points = from_grid(grid.to(dtype), size, coordinates, align_corners)
    amounts = values.to(dtype).movedim(1, -1)
    channels = values.shape[1]

    # Step 1: decide which image each item adds to.
    if batch_size is None:
        batch_size = values.shape[0] if grid.shape[0] == 1 else grid.shape[0]
    items = torch.arange(batch_size, device=values.device) if index is None else index

    # Step 2: add each tap's share into a table (images * pixels, C).
    table = amounts.new_zeros((batch_size * math.prod(size), channels))
    for pixel, weight, inside in Stencil(points, size, mode, padding_mode, align_corners):
        amount = torch.where(inside.unsqueeze(-1), amounts, 0.0)
        share = torch.where(inside, weight, 0.0).unsqueeze(-1) * amount
        rows = _rows(pixel, items, size).unsqueeze(-1) + torch.zeros_like(share, dtype=torch.int64)
        table = table.scatter_add(0, rows.flatten(0, -2), share.expand_as(rows).flatten(0, -2))
    return stored_like(table.reshape(batch_size, *size, channels).movedim(-1, 1), values)
