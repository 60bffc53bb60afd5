"""The families of transforms that a matrix describes, and so can go through the fused `warp`.

They share these arguments, and every bound is off by default:

    rank: D, the number of spatial axes.
    max_shift: Bounds where the output's centre reads, in normalized units. Up to 1, it cannot
        leave the image.
    min_scale, max_scale: Bound the size of the region read, relative to the image.
    max_degrees: Bounds the rotation about each axis.
    spacing: The distance between pixels along each axis, ordered like a size.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stnkit._settings import check_flag
from stnkit.nn.operators import per_axis
from stnkit.nn.parameterization import Bound, Parameterization, check_rank, check_spacing
from stnkit.nn.transforms import Frame, MatrixMap


class _Shifted(Parameterization):
    """A linear map about the centre, from the first parameters, and a shift, from the last D."""

    def __init__(self, rank: int, linear: list[Bound], max_shift: float | None) -> None:
        bounds = linear + [Bound.around_zero("max_shift", max_shift)] * check_rank(rank)
        super().__init__(rank, len(bounds), bounds)
        self.add_constant("identity", torch.eye(rank))

    def linear(self, parameters: Tensor, frame: Frame) -> Tensor:
        return self.constant("identity", parameters).expand(parameters.shape[0], -1, -1)

    def build(self, parameters: Tensor, frame: Frame) -> MatrixMap:
        first, shift = parameters.split([self.num_parameters - self.rank, self.rank], 1)
        matrix = torch.cat([self.linear(first, frame), shift[:, :, None]], 2)
        return MatrixMap(matrix, frame.align_corners)


class Translation(_Shifted):
    """A shift. The parameters are x, y, z, in normalized units."""

    def __init__(self, rank: int = 2, *, max_shift: float | None = None) -> None:
        super().__init__(rank, [], max_shift)


class Attention(_Shifted):
    """An upright crop. The parameters are the logarithm of its scale, then its shift.

    Args:
        isotropic: One scale for all axes. If false, one for each.
    """

    def __init__(
        self,
        rank: int = 2,
        *,
        isotropic: bool = True,
        min_scale: float | None = None,
        max_scale: float | None = None,
        max_shift: float | None = None,
    ) -> None:
        scales = 1 if check_flag("isotropic", isotropic) else check_rank(rank)
        super().__init__(rank, [Bound.of_log_scale(min_scale, max_scale)] * scales, max_shift)

    def linear(self, parameters: Tensor, frame: Frame) -> Tensor:
        return parameters.exp()[:, :, None] * self.constant("identity", parameters)


class _Rotated(_Shifted):
    def __init__(
        self,
        rank: int,
        spacing: Sequence[float] | None,
        max_degrees: float | None,
        scales: list[Bound],
        max_shift: float | None,
    ) -> None:
        planes = [(0, 1)] if check_rank(rank, (2, 3)) == 2 else [(1, 2), (2, 0), (0, 1)]
        angle = Bound.around_zero("max_degrees", max_degrees, math.pi / 180)
        super().__init__(rank, [angle] * len(planes) + scales, max_shift)
        self.spacing = check_spacing(spacing, rank)
        turns = torch.zeros(len(planes), rank, rank)
        for turn, (first, second) in zip(turns, planes, strict=True):
            turn[second, first], turn[first, second] = 1, -1
        self.add_constant("quarter_turns", turns)

    def linear(self, parameters: Tensor, frame: Frame) -> Tensor:
        rotation = self._rotation(parameters[:, :, None])
        extents = frame.extents(self.spacing)
        if all(extent == extents[0] for extent in extents):
            return rotation
        # Into lengths, where a rotation is rigid, and back into normalized units.
        lengths = per_axis(extents, rotation)
        return rotation * (lengths / lengths[:, None])

    def _rotation(self, angles: Tensor) -> Tensor:
        identity, turns = (self.constant(name, angles) for name in ("identity", "quarter_turns"))
        if self.rank == 2:
            return torch.addcmul(angles.cos() * identity, angles.sin(), turns)
        # Rodrigues' formula. The offset keeps the root's gradient finite at the identity.
        angle = (angles.square().sum(1, keepdim=True) + 1e-20).sqrt()
        cross = (angles[..., None] * turns).sum(1)
        along = angles * ((angle / 2).sin() / angle)
        return angle.cos() * identity + angle.sin() / angle * cross + 2 * along * along.mT


class Rigid(_Rotated):
    """A rotation about the centre and a shift, rigid in pixels or in the units of `spacing`.

    The parameters are the angle in radians (in 3D, a rotation vector), then the shift.
    """

    def __init__(
        self,
        rank: int = 2,
        *,
        spacing: Sequence[float] | None = None,
        max_degrees: float | None = None,
        max_shift: float | None = None,
    ) -> None:
        super().__init__(rank, spacing, max_degrees, [], max_shift)


class Similarity(_Rotated):
    """`Rigid` with a scale. The parameters are the rotation, the scale's logarithm, the shift."""

    def __init__(
        self,
        rank: int = 2,
        *,
        spacing: Sequence[float] | None = None,
        max_degrees: float | None = None,
        min_scale: float | None = None,
        max_scale: float | None = None,
        max_shift: float | None = None,
    ) -> None:
        scale = Bound.of_log_scale(min_scale, max_scale)
        super().__init__(rank, spacing, max_degrees, [scale], max_shift)

    def linear(self, parameters: Tensor, frame: Frame) -> Tensor:
        angles, log_scale = parameters.split([parameters.shape[1] - 1, 1], 1)
        return log_scale.exp()[:, :, None] * super().linear(angles, frame)


def _affine_bounds(rank: int, max_change: float | None, max_shift: float | None) -> list[Bound]:
    change = Bound.around_zero("max_change", max_change)
    return ([change] * check_rank(rank) + [Bound.around_zero("max_shift", max_shift)]) * rank


class Affine(Parameterization):
    """Any affine map. The D * (D+1) parameters are its matrix minus the identity, row by row.

    Args:
        max_change: Bounds each entry but the shifts. Up to 1 / D, the map cannot mirror.

    Example:
        >>> Affine()(torch.tensor([[0.0, 0.0, 0.5, 0.0, 0.0, 0.0]])).matrix
        tensor([[[1.0000, 0.0000, 0.5000],
                 [0.0000, 1.0000, 0.0000]]])
    """

    def __init__(
        self, rank: int = 2, *, max_change: float | None = None, max_shift: float | None = None
    ) -> None:
        bounds = _affine_bounds(rank, max_change, max_shift)
        super().__init__(rank, (rank, rank + 1), bounds)
        self.add_constant("identity", torch.eye(rank, rank + 1))

    def build(self, parameters: Tensor, frame: Frame) -> MatrixMap:
        return MatrixMap(self.constant("identity", parameters) + parameters, frame.align_corners)


class Projective(Parameterization):
    """A homography. The parameters are `Affine`'s, then the first D entries of the last row.

    Args:
        max_change: As in `Affine`.
        max_perspective: Bounds the last row. Up to 1 / D, the horizon cannot enter the output.
    """

    def __init__(
        self,
        rank: int = 2,
        *,
        max_change: float | None = None,
        max_shift: float | None = None,
        max_perspective: float | None = None,
    ) -> None:
        bounds = _affine_bounds(rank, max_change, max_shift)
        bounds += [Bound.around_zero("max_perspective", max_perspective)] * rank
        super().__init__(rank, len(bounds), bounds)
        self.add_constant("identity", torch.eye(rank + 1))

    def build(self, parameters: Tensor, frame: Frame) -> MatrixMap:
        identity = self.constant("identity", parameters)
        change = F.pad(parameters, (0, 1)).unflatten(1, identity.shape)
        return MatrixMap(identity + change, frame.align_corners)
