"""Log-polar sampling, under which a rotation or a scaling of the input shifts the output."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stnkit._settings import check_positive
from stnkit.nn.operators import per_axis
from stnkit.nn.parameterization import Bound, Parameterization, check_rank, check_spacing
from stnkit.nn.transforms import Frame, PointMap


class LogPolar(Parameterization):
    """The parameters are the origin, in normalized units, so zeros give the image's centre.

    The output's x is the logarithm of the radius, and its y one turn from -180° to 180°. In 3D its
    z is the latitude, from -90° to 90°. Circles are round in pixels, or in the units of `spacing`.

    Args:
        rank: D, the number of spatial axes.
        min_radius: The radius at the output's left edge, as a share of half the input's diagonal.
        max_radius: The same at its right edge.
        spacing: The distance between pixels along each axis, ordered like a size.
        max_shift: Bounds the origin. Up to 1, it cannot leave the image.
    """

    def __init__(
        self,
        rank: int = 2,
        *,
        min_radius: float = 0.03,
        max_radius: float = 1.0,
        spacing: Sequence[float] | None = None,
        max_shift: float | None = None,
    ) -> None:
        super().__init__(
            check_rank(rank, (2, 3)), rank, [Bound.around_zero("max_shift", max_shift)]
        )
        if check_positive("min_radius", min_radius) >= check_positive("max_radius", max_radius):
            raise ValueError(
                f"min_radius must be below max_radius, got {min_radius} and {max_radius}"
            )
        self.middle_radius = math.sqrt(min_radius * max_radius)
        self.growth = math.log(max_radius / min_radius) / 2
        self.spacing = check_spacing(spacing, rank)

    def build(self, parameters: Tensor, frame: Frame) -> PointMap:
        extents = frame.extents(self.spacing)
        radius = self.middle_radius * sum(extent**2 for extent in extents) ** 0.5
        middle = per_axis([radius / extent for extent in extents], parameters)
        origin = parameters[:, None]
        return PointMap(
            lambda points: origin + middle * self._to_cartesian(points),
            parameters,
            frame,
            inverse=lambda points: self._to_polar((points - origin) / middle),
        )

    def _to_cartesian(self, points: Tensor) -> Tensor:
        angle = math.pi * points[..., 1:2]
        direction = torch.cat([angle.cos(), angle.sin()], -1)
        if self.rank == 3:
            latitude = math.pi / 2 * points[..., 2:]
            direction = torch.cat([latitude.cos() * direction, latitude.sin()], -1)
        return (self.growth * points[..., :1]).exp() * direction

    def _to_polar(self, offsets: Tensor) -> Tensor:
        x, y = offsets[..., 0], offsets[..., 1]
        axes = [offsets.square().sum(-1).log() / (2 * self.growth), torch.atan2(y, x) / math.pi]
        if self.rank == 3:
            axes.append(torch.atan2(offsets[..., 2], torch.hypot(x, y)) / (math.pi / 2))
        return torch.stack(axes, -1)
