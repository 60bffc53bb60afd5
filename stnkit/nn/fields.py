"""The families of transforms that a lattice of vectors describes.

Their parameters are (N, D, *size), as a convolutional network gives them, or the same flattened.
The D channels are x, y, z, in normalized units, and `max_shift` bounds each.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stnkit._settings import check_count
from stnkit.functional._arguments import spatial_size
from stnkit.nn._algebra import widened
from stnkit.nn.operators import per_axis
from stnkit.nn.parameterization import Bound, Parameterization, check_rank
from stnkit.nn.transforms import Frame, PointMap


class _Lattice(Parameterization):
    def __init__(
        self, name: str, size: int | Sequence[int], least: int, rank: int, max_shift: float | None
    ) -> None:
        lengths = spatial_size(size, check_rank(rank), name)
        if min(lengths) < least:
            raise ValueError(f"{name} must be at least {least} on every axis, got {lengths}")
        super().__init__(rank, (rank, *lengths), [Bound.around_zero("max_shift", max_shift)])
        self.size = lengths


class Dense(_Lattice):
    """A displacement for each pixel of a field of `size`, interpolated linearly. It can fold."""

    def __init__(
        self, size: int | Sequence[int], rank: int = 2, *, max_shift: float | None = None
    ) -> None:
        super().__init__("size", size, 2, rank, max_shift)

    def build(self, parameters: Tensor, frame: Frame) -> PointMap:
        return _displaced(parameters.movedim(1, -1), frame)


class Diffeomorphic(_Lattice):
    """The flow of a stationary velocity field of `size`, which does not fold where it is resolved.

    Args:
        steps: The flow is made of 2 ** `steps` small moves, by scaling and squaring.
        upsample: Integrates on a lattice this many times finer, which a coarse field needs.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        rank: int = 2,
        *,
        steps: int = 7,
        upsample: int = 1,
        max_shift: float | None = None,
    ) -> None:
        super().__init__("size", size, 2, rank, max_shift)
        if check_count("steps", steps) > 30:
            raise ValueError(
                f"steps, of which each halves the move, must be at most 30, got {steps}"
            )
        self.steps = steps
        self.upsample = check_count("upsample", upsample)

    def build(self, parameters: Tensor, frame: Frame) -> PointMap:
        size = [length * self.upsample for length in self.size]
        velocity = frame.operators.resize(parameters.movedim(1, -1), size, frame.align_corners)
        flow = frame.operators.integrate(velocity, self.steps, frame.align_corners)
        return _displaced(flow, frame)


def _displaced(field: Tensor, frame: Frame) -> PointMap:
    operators, align_corners = frame.operators, frame.align_corners
    return PointMap(
        lambda points: points + operators.read(field, points, align_corners),
        field,
        frame,
        displacements=lambda size: operators.resize(field, size, align_corners),
    )


class BSpline(_Lattice):
    """A free-form deformation: a cubic B-spline of displacements, each with a local effect.

    Args:
        control_points: Their count on each axis, ordered like a size. One lies beyond each edge
            of the output, so n of them divide it into n - 3 cells.
    """

    def __init__(
        self,
        control_points: int | Sequence[int] = 6,
        rank: int = 2,
        *,
        max_shift: float | None = None,
    ) -> None:
        super().__init__("control_points", control_points, 4, rank, max_shift)

    def build(self, parameters: Tensor, frame: Frame) -> PointMap:
        return PointMap(
            lambda points: points + self._at_points(parameters, frame, points),
            parameters,
            frame,
            displacements=lambda size: self._on_grid(parameters, frame, size),
        )

    def _on_grid(self, parameters: Tensor, frame: Frame, size: Sequence[int]) -> Tensor:
        """One matrix product for each axis, each of which moves that axis to the end."""
        field = widened(parameters)
        for count, length in zip(self.size, size, strict=True):
            centres = frame.operators.identity_grid([length], field, frame.align_corners)[0]
            knots = torch.arange(count, device=field.device)
            field = field.movedim(2, -1) @ _cubic(_lattice_position(centres, count) - knots).T
        return field.movedim(1, -1).to(parameters.dtype, memory_format=torch.contiguous_format)

    def _at_points(self, parameters: Tensor, frame: Frame, points: Tensor) -> Tensor:
        """The weights are positive, so two neighbouring taps are one linear read between them."""
        counts = per_axis(self.size[::-1], points)
        position = _lattice_position(points.clamp(-1, 1), counts)
        sides = []
        for first in (position.floor() - 1, position.floor() + 1):
            near, far = _cubic(position - first), _cubic(position - first - 1)
            between = 2 * (first + far / (near + far)) / (counts - 1) - 1
            sides.append(torch.stack([near + far, between]))
        field, total = parameters.movedim(1, -1), points.new_zeros(())
        for corner in itertools.product(sides, repeat=self.rank):
            weights, where = torch.stack([side[..., axis] for axis, side in enumerate(corner)], -1)
            # Not `prod`, whose backward waits for the device to look for zeros.
            weight = math.prod(weights.split(1, -1))
            total = total + weight * frame.operators.read(field, where, True)
        return total


def _lattice_position(points: Tensor, counts: Tensor | int) -> Tensor:
    return (points + 1) / 2 * (counts - 3) + 1


def _cubic(distance: Tensor) -> Tensor:
    """The cubic B-spline, at a distance in cells."""
    inside = 2 - distance.abs()
    return (inside.relu() ** 3 - 4 * (inside - 1).relu() ** 3) / 6
