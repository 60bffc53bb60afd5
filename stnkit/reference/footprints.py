"""The part of the input that each output covers.

A Jacobian here is (N, *points, D, D): input pixels along a row's axis per output pixel along a
column's, both x first. Its point axes have length 1 where it is the same for every point.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .coordinates import half_extent_px, project

WIDEST = 16 + 1 / 64
_SLACK = 1 / 1024
_STEEPEST = 1e8
# The filter's width is linear in the stretch between these pairs of the two, and flat beyond.
_KNOTS = (
    *((1 + _SLACK, 1), (1 + 2 * _SLACK, 1 + 2 * _SLACK)),
    *((WIDEST, WIDEST), (96 - 4 * WIDEST, WIDEST), (64, 8)),
)


class Footprint(NamedTuple):
    to_filter: Tensor  # (..., D, D), from pixels to the units of the filter
    extent_px: Tensor  # (..., D), of a filter of radius 1 along each axis
    shrinks: Tensor


def _is_sane(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1, keepdim=True) < _STEEPEST**2


def jacobian_of_theta(
    theta: Tensor, input_size: Sequence[int], size: Sequence[int], align_corners: bool
) -> Tensor:
    rank = len(size)
    entry = theta.reshape(theta.shape[0], *[1] * rank, *theta.shape[1:])
    slopes = entry[..., :rank, :rank]
    if theta.shape[1] > rank:
        mapped = torch.stack(project(theta, size, align_corners, [1.0] * rank), -1).unsqueeze(-1)
        divisor = project(theta[:, [rank] * rank], size, align_corners, [1.0] * rank)[0]
        visible = mapped.isfinite().all(-2, keepdim=True)
        slopes = slopes - torch.where(visible, mapped, 0.0) * entry[..., rank:, :rank]
        slopes = torch.where(visible, slopes, 0.0)
        slopes = slopes / torch.where(visible, divisor[..., None, None], 1.0)
    to, steps = ([half_extent_px(n, align_corners) for n in s[::-1]] for s in (input_size, size))
    rows = [
        torch.stack([slopes[..., a, b] * (to[a] / (steps[b] or math.inf)) for b in range(rank)], -1)
        for a in range(rank)
    ]
    return torch.stack(rows, -2)


def jacobian_of_grid(
    grid: Tensor, input_size: Sequence[int], coordinates: str, align_corners: bool
) -> Tensor:
    """A blend of the steps to the two neighbours, which favours the shorter."""
    rank = len(input_size)
    columns = []
    for axis in range(rank):
        along = rank - axis
        ends = torch.full_like(grid.narrow(along, 0, 1), math.nan)
        parts = list(torch.cat([ends, grid, ends], along).diff(dim=along).unbind(-1))
        if coordinates == "normalized":
            lengths = zip(parts, input_size[::-1], strict=True)
            parts = [part * half_extent_px(n, align_corners) for part, n in lengths]
        elif coordinates == "displacement":
            parts[axis] = parts[axis] + 1
        steps = torch.stack(parts, -1)
        usable = _is_sane(steps)
        steps = torch.where(usable, steps, 0.0)
        bulk = 1 + steps.square().sum(-1, keepdim=True)
        (back, has_back, back_bulk), (ahead, has_ahead, ahead_bulk) = (
            [t.narrow(along, start, grid.shape[along]) for t in (steps, usable, bulk)]
            for start in (0, 1)
        )
        share = torch.sigmoid(2 * (back_bulk.log() - ahead_bulk.log()))
        share = torch.where(has_ahead, torch.where(has_back, share, 1.0), 0.0)
        columns.append((1 - share) * back + share * ahead)
    return torch.stack(columns, -1)


def _times(first: Tensor, second: Tensor) -> Tensor:
    return (first.unsqueeze(-1) * second.unsqueeze(-3)).sum(-2)


def _principal(jacobian: Tensor, identity: Tensor) -> tuple[Tensor, Tensor]:
    """Left singular vectors, as rows, and singular values. Not every device has torch.linalg."""
    rank = jacobian.shape[-1]
    rows = list(torch.cat([jacobian, identity.expand_as(jacobian)], -1).unbind(-2))
    for i, j in list(itertools.combinations(range(rank), 2)) * (6 if rank == 3 else 1):
        first, second = rows[i][..., :rank], rows[j][..., :rank]
        gap = (second.square() - first.square()).sum(-1, keepdim=True)
        overlap = 2 * (first * second).sum(-1, keepdim=True)
        run = gap.abs() + (gap.square() + overlap.square()).sqrt() + 1e-18
        tangent = torch.where(gap < 0, -overlap, overlap) / run
        length = (1 + tangent.square()).sqrt()
        turned = (rows[i] - tangent * rows[j], tangent * rows[i] + rows[j])
        rows[i], rows[j] = (row / length for row in turned)
    both = torch.stack(rows, -2)
    return both[..., rank:], both[..., :rank].square().sum(-1).sqrt()


def _widths(stretch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each width, the number of the linear piece that it lies on, and that piece's slope."""
    width, piece, slope = (torch.full_like(stretch, start) for start in (1.0, 0.0, 0.0))
    for (begin, low), (end, high) in itertools.pairwise((*_KNOTS, (math.inf, _KNOTS[-1][1]))):
        past, rate = stretch > begin, (high - low) / (end - begin)
        width = torch.where(past, rate * stretch + (low - rate * begin), width)
        piece, slope = piece + past.to(piece.dtype), torch.where(past, rate, slope)
    return width, piece, slope


def _divided_differences(
    stretch: Tensor, width: Tensor, piece: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor]:
    """The first (..., i, j) and second (..., i, k, j) of width by the square of stretch."""
    total = (stretch.unsqueeze(-1) + stretch.unsqueeze(-2)).clamp(min=1.0)
    apart = stretch.unsqueeze(-1) - stretch.unsqueeze(-2)
    alike = piece.unsqueeze(-1) == piece.unsqueeze(-2)
    rise = width.unsqueeze(-1) - width.unsqueeze(-2)
    first = torch.where(alike, slope.unsqueeze(-1), rise / apart) / total

    def of_pairs(table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return table.unsqueeze(-1), table.unsqueeze(-3), table.unsqueeze(-2)  # ik, kj and ij

    (ik, kj, ij), gaps = of_pairs(first), of_pairs(apart * total)
    # Across pieces, the two values furthest apart give the steadiest quotient.
    second = torch.where(gaps[0].abs() > gaps[1].abs(), (ij - kj) / gaps[0], (ik - ij) / gaps[1])
    ends = gaps[2].abs() >= torch.maximum(gaps[0].abs(), gaps[1].abs())
    second = torch.where(ends, (ik - kj) / gaps[2], second)
    within = -slope[..., None, None] / math.prod(of_pairs(total))
    return first, torch.where(alike.unsqueeze(-1) & alike.unsqueeze(-3), within, second)


def footprint_of(jacobian: Tensor) -> Footprint:
    """The root of J J', with its eigenvalues held between 1 and `WIDEST`.

    Singular vectors have no derivative where values are equal, as in every uniform zoom. So they
    are constants here, and the derivatives come from a Taylor series of the second order.
    """
    identity = torch.eye(jacobian.shape[-1], dtype=jacobian.dtype, device=jacobian.device)
    jacobian = torch.where(_is_sane(jacobian).all(-2, keepdim=True), jacobian, 0.0)
    rows, stretch = _principal(jacobian.detach(), identity)
    width, piece, slope = _widths(stretch)
    columns = rows.transpose(-1, -2)

    # Step 1: a change that is zero, but has the derivatives of J J' in the principal frame.
    turned = _times(rows, jacobian)
    square = _times(turned, turned.transpose(-1, -2))
    change = square - square.detach()

    # Step 2: how the widths follow that change, and then their inverse.
    first, second = _divided_differences(stretch, width, piece, slope)
    grown = first * change + (second * change.unsqueeze(-1) * change.unsqueeze(-3)).sum(-2)
    relative = grown / width.unsqueeze(-1)
    inverse = (identity - relative + _times(relative, relative)) / width.unsqueeze(-2)

    # Step 3: back to the input's axes. What all directions share stays out of the rounding.
    def unturned(matrix: Tensor) -> Tensor:
        common = identity * matrix[..., :1, :1].detach()
        return common + _times(_times(columns, matrix - common), rows)

    extent_px = unturned(identity * width.unsqueeze(-1)).abs().sum(-1)
    return Footprint(unturned(inverse), extent_px, (width > 1).any(-1))
