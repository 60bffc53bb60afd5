"""Thin-plate splines: the smoothest maps that move some control points by given offsets."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stnkit._settings import check_number
from stnkit.functional._arguments import spatial_size
from stnkit.nn._algebra import widened
from stnkit.nn.parameterization import Bound, Parameterization, check_rank
from stnkit.nn.transforms import Frame, PointMap

# The system is solved in float64, which beyond this has under four digits left.
_WORST_CONDITION = 1e12
# Solving is cubic in the count. Denser control is what `BSpline` is for.
_MOST_POINTS = 2048


class ThinPlateSpline(Parameterization):
    """The parameters are the offset (x, y, z) of each control point, in normalized units.

    Args:
        control_points: Where they lie in the output. Counts, ordered like a size, give a regular
            lattice, numbered with x fastest: 4 is the 16 points of Jaderberg et al., and (2, 10)
            the points along the top and bottom edges that rectify text. Any other layout is a
            list of (x, y, z) positions.
        rank: D, the number of spatial axes.
        margin: Keeps a lattice this far inside the output's edges, in normalized units.
        max_shift: Bounds each offset.

    Example:
        >>> spline = ThinPlateSpline((2, 10))
        >>> spline(torch.zeros(8, spline.num_parameters)).grid((32, 100)).shape
        torch.Size([8, 32, 100, 2])
    """

    control_points: Tensor

    def __init__(
        self,
        control_points: int | Sequence[int] | Sequence[Sequence[float]] | Tensor = 4,
        rank: int = 2,
        *,
        margin: float = 0.0,
        max_shift: float | None = None,
    ) -> None:
        points = _layout(control_points, check_rank(rank), check_number("margin", margin, 0, 1))
        super().__init__(rank, points.shape, [Bound.around_zero("max_shift", max_shift)])
        self.add_constant("control_points", points)
        self.add_constant("solution", _solve(points))

    def build(self, parameters: Tensor, frame: Frame) -> PointMap:
        control_points = self.constant("control_points", parameters)
        # One column for each image and axis, so that a whole batch is one matrix product.
        offsets = widened(parameters.transpose(0, 1).flatten(1))
        weights = self.constant("solution", parameters) @ offsets

        def move(points: Tensor) -> Tensor:
            features = _features(widened(points), control_points)
            if points.shape[0] == 1:
                shifts = (features[0] @ weights).unflatten(1, (-1, self.rank)).transpose(0, 1)
            else:
                shifts = features @ weights.unflatten(1, (-1, self.rank)).transpose(0, 1)
            return points + shifts.to(points.dtype, memory_format=torch.contiguous_format)

        return PointMap(move, parameters, frame)


def _layout(given: object, rank: int, margin: float) -> Tensor:
    try:
        points = torch.as_tensor(given, dtype=torch.float64).detach().cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"control_points must be counts or positions, got {given!r}") from error
    counts = spatial_size(given, rank, "control_points") if points.ndim < 2 else points.shape[:1]
    if (total := torch.Size(counts).numel()) > _MOST_POINTS:
        raise ValueError(
            f"control_points must be at most {_MOST_POINTS} (see BSpline), got {total}"
        )
    if points.ndim < 2:
        axes = [torch.linspace(margin - 1, 1 - margin, n, dtype=torch.float64) for n in counts]
        return torch.stack(torch.meshgrid(axes, indexing="ij")[::-1], -1).reshape(-1, rank)
    if points.shape[1:] != (rank,) or not points.isfinite().all():
        raise ValueError(f"control_points must be finite and (K, {rank}), got {given!r}")
    return points.clone()


def _features(points: Tensor, control_points: Tensor) -> Tensor:
    """The radial function of the distance to each control point, then the point itself and 1."""
    squares = (points.unsqueeze(-2) - control_points).square().sum(-1)
    # On a control point the value is zero, and the gradient must not be NaN.
    squares = squares.clamp_min(1e-30)
    rank = points.shape[-1]
    radial = squares * squares.log() if rank == 2 else squares ** (2 - rank / 2)
    return torch.cat([radial, points, torch.ones_like(points[..., :1])], -1)


def _solve(points: Tensor) -> Tensor:
    """The matrix from the control points' offsets to the weights of `_features`."""
    count, rank = points.shape
    rows = _features(points, points)
    balance = torch.cat([rows[:, count:].T, rows.new_zeros(rank + 1, rank + 1)], 1)
    system = torch.cat([rows, balance])
    if not torch.linalg.cond(system) < _WORST_CONDITION:
        raise ValueError(
            f"control_points must be distinct, and must not all lie in a line or (in 3D) a plane, "
            f"got {count} that start with {points[:4].tolist()}"
        )
    solution: Tensor = torch.linalg.inv(system)[:, :count].contiguous()
    return solution
