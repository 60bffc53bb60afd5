"""Where each output reads: from matrices and grids to positions in input pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .formats import working_dtype


class Coordinate(NamedTuple):
    """One axis of a set of points. Both fields are (N, *points)."""

    position_px: Tensor
    beyond_frame: Tensor  # the normalized coordinate is outside [-1, 1]


def half_extent_px(length: int, align_corners: bool) -> float:
    """The length in pixels of one normalized unit."""
    return (length - 1) / 2 if align_corners else length / 2


def _along(values: Tensor, axis: int) -> Tensor:
    """Shape a vector to broadcast along spatial axis `axis` (0 is x) of (N, *spatial)."""
    return values.reshape(-1, *[1] * axis)


def _apply_row(row: Tensor, size: Sequence[int], align_corners: bool, unit: float) -> Tensor:
    """`unit` times one row (N, D+1) of theta, applied to every output point: (N, *size)."""
    entries = row.reshape(*row.shape, *[1] * len(size)).unbind(1)
    total = entries[-1] * unit
    for axis, length in enumerate(reversed(size)):
        # In float64 on the host, so that the end points and an identity come out exact.
        from_centre_px = torch.arange(length, dtype=torch.float64, device="cpu") - (length - 1) / 2
        half_extent = half_extent_px(length, align_corners) or 1.0
        base = (from_centre_px * unit / half_extent).to(row.dtype).to(row.device)
        total = total + entries[axis] * _along(base, axis)
    return total


def _divide(numerator: Tensor, divisor: Tensor, centre_divisor: Tensor) -> Tensor:
    """The perspective division, which sends points beyond the horizon to infinity."""
    side = torch.where(centre_divisor < 0, -1.0, 1.0)
    beyond = ((divisor * side <= 0) | (centre_divisor == 0)) & ~numerator.isnan()
    infinity = torch.where(numerator * side < 0, -math.inf, math.inf).to(numerator.dtype)
    value = torch.where(beyond, infinity, numerator / divisor).detach()

    # Divide again on harmless operands: a zero gradient through 1/0 would come back as NaN.
    usable = value.isfinite() & divisor.isfinite()
    quotient = torch.where(usable, numerator, 0.0) / torch.where(usable, divisor, 1.0)
    return torch.where(usable, quotient, value)


def project(
    theta: Tensor, size: Sequence[int], align_corners: bool, units: Sequence[float]
) -> list[Tensor]:
    """Per axis, x first: the normalized coordinate of every output point, times that `unit`."""
    rank = len(size)
    rows = [_apply_row(theta[:, axis], size, align_corners, units[axis]) for axis in range(rank)]
    if theta.shape[1] == rank:
        return rows
    divisor = _apply_row(theta[:, rank], size, align_corners, 1.0)
    centre_divisor = _along(theta[:, rank, rank], rank)
    return [_divide(row, divisor, centre_divisor) for row in rows]


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """The normalized input coordinates (N, *size, D) of every output point."""
    rank = theta.shape[-1] - 1
    theta = theta.to(working_dtype(theta))
    return torch.stack(project(theta, size[-rank:], align_corners, [1.0] * rank), dim=-1)


def _from_normalized(normalized: Tensor, position_px: Tensor) -> Coordinate:
    # An aligned axis of one pixel has no extent, and infinity times zero would be NaN.
    position_px = torch.where(normalized.isinf(), normalized.detach(), position_px)
    return Coordinate(position_px, normalized.abs() > 1)


def from_theta(
    theta: Tensor, input_size: Sequence[int], size: Sequence[int], align_corners: bool
) -> list[Coordinate]:
    """The points of a warp, x first.

    Positions are projected straight into pixels: a detour through normalized coordinates would
    round, and the identity would blur.
    """
    lengths = list(reversed(input_size))
    half_extents = [half_extent_px(length, align_corners) for length in lengths]
    normalized = affine_grid(theta, size, align_corners).unbind(-1)
    from_centre_px = project(theta, size, align_corners, half_extents)
    return [
        _from_normalized(normalized[axis], from_centre_px[axis] + (length - 1) / 2)
        for axis, length in enumerate(lengths)
    ]


def from_grid(
    grid: Tensor, input_size: Sequence[int], coordinates: str, align_corners: bool
) -> list[Coordinate]:
    """The points of a grid, x first."""
    margin_px = 0.0 if align_corners else 0.5
    axes = []
    for axis, length in enumerate(reversed(input_size)):
        value = grid[..., axis]
        if coordinates == "normalized":
            position_px = (value + 1) * half_extent_px(length, align_corners) - margin_px
            axes.append(_from_normalized(value, position_px))
            continue
        if coordinates == "displacement":
            own_px = torch.arange(value.shape[-1 - axis], device=grid.device).to(grid.dtype)
            value = value + _along(own_px, axis)
        axes.append(Coordinate(value, (value < -margin_px) | (value > length - 1 + margin_px)))
    return axes
