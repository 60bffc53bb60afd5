"""Inverts a smooth map point by point."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from stnkit.nn._algebra import inverse, times_vector

Function = Callable[[Tensor], Tensor]

_ITERATIONS = 16
# Every point takes the best of these shares of its Newton step, as the whole one can overshoot.
_STEP_SHARES = (1.0, 0.4, 0.1, 0.02)
# In normalized units: a twentieth of a pixel in a thousand.
_TOLERANCE = 1e-4


def solve(function: Function, targets: Tensor) -> Tensor:
    """Return the points (N, ..., D) that `function` maps to `targets`, or NaN where none is found.

    The number of iterations is fixed, so that the host never waits for the device.
    """
    with torch.no_grad():
        misses = function(targets) - targets
        points = targets.expand_as(misses).to(misses.dtype)
        for _ in range(_ITERATIONS):
            start, step = points, times_vector(_inverse_slopes(function, points), misses)
            for share in _STEP_SHARES:
                tried = start - share * step
                tried_misses = function(tried) - targets
                closer = _length(tried_misses) < _length(misses)
                points = torch.where(closer, tried, points)
                misses = torch.where(closer, tried_misses, misses)
        found = _length(misses) < _TOLERANCE
        slopes = _inverse_slopes(function, points)
    # A step of length zero, which carries the implicit function's gradient.
    misses = function(points) - targets
    return torch.where(found, points - times_vector(slopes, misses - misses.detach()), math.nan)


def _length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1, keepdim=True).sqrt()


def _inverse_slopes(function: Function, points: Tensor) -> Tensor:
    """The inverse Jacobian by central differences, which work in inference mode too."""
    reach = torch.finfo(points.dtype).eps ** 0.4
    offsets = reach * torch.eye(points.shape[-1], dtype=points.dtype, device=points.device)
    columns = [function(points + offset) - function(points - offset) for offset in offsets]
    return inverse(torch.stack(columns, -1) / (2 * reach)).nan_to_num(0, 0, 0)
