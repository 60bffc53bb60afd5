"""Transforms as values: batches of maps that give grids, move points, compose and invert."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from stnkit._precision import at_least_float32
from stnkit.functional import affine_grid
from stnkit.functional._arguments import rank_of_theta, spatial_size
from stnkit.nn import _algebra, _newton
from stnkit.nn.operators import Operators, half_lengths


class Transform(ABC):
    """A batch of maps from output to input, in normalized coordinates ordered x, y, z."""

    matrix: Tensor | None = None
    """The theta that `warp` takes, or None for a map that no matrix describes."""

    align_corners: bool = False
    """The pixel convention of `grid`."""

    @abstractmethod
    def grid(self, size: Sequence[int]) -> Tensor:
        """Return where each pixel of an output of this spatial size reads: (N, *size, D)."""

    @abstractmethod
    def map_points(self, points: Tensor) -> Tensor:
        """Return the input positions of output `points`: (N or 1, ..., D) to (N, ..., D)."""

    def inverse(self) -> "Transform":
        """Return the maps from input to output.

        Without a closed form they are solved point by point, and give NaN where that fails.
        """
        return _Inverse(self)

    def __matmul__(self, inner: "Transform") -> "Transform":
        """Return `p -> self(inner(p))`: warping by `self` and then by `inner`, in one sampling."""
        if not isinstance(inner, Transform):
            return NotImplemented
        if self.align_corners != inner.align_corners:
            raise ValueError("transforms compose only if they have the same align_corners")
        if self.matrix is None or inner.matrix is None:
            return _Composition(self, inner)
        if self.matrix.shape[2] != inner.matrix.shape[2]:
            raise ValueError(
                "transforms compose only if they have the same rank, got matrices "
                f"{tuple(self.matrix.shape)} and {tuple(inner.matrix.shape)}"
            )
        outer = _square(self.matrix) if _is_projective(inner.matrix) else self.matrix
        product = _algebra.times_vector(_square(inner.matrix).mT[:, None], outer)
        return MatrixMap(product, self.align_corners)

    def determinants(self, size: Sequence[int]) -> Tensor:
        """Return the Jacobian's determinant between the pixels of an output: (N, *(size - 1)).

        It is 1 at the identity, and at most 0 where the map folds or mirrors.
        """
        grid = self.grid(size)
        corner = (slice(None), *[slice(length - 1) for length in size])
        columns = [
            grid.diff(dim=len(size) - axis)[corner] * pixels
            for axis, pixels in enumerate(half_lengths(size, self.align_corners))
        ]
        return _algebra.determinant(columns)


class MatrixMap(Transform):
    """The maps `p -> matrix[n] @ (p, 1)`.

    Args:
        matrix: (N, D, D+1) affine or (N, D+1, D+1) projective.
        align_corners: The pixel convention of `grid`.

    Example:
        >>> shift = MatrixMap(torch.tensor([[[1.0, 0.25]]]))
        >>> (shift @ shift).inverse().map_points(torch.zeros(1, 1))
        tensor([[-0.5000]])
    """

    matrix: Tensor

    def __init__(self, matrix: Tensor, align_corners: bool = False) -> None:
        self.rank = rank_of_theta(matrix, "matrix")
        if matrix.ndim != 3:
            raise ValueError(f"matrix must have a batch axis, got {tuple(matrix.shape)}")
        self.matrix = matrix
        self.align_corners = align_corners

    def grid(self, size: Sequence[int]) -> Tensor:
        return affine_grid(self.matrix, size, self.align_corners)

    def map_points(self, points: Tensor) -> Tensor:
        _check_points(points, self.matrix.shape[0], self.rank)
        matrix = self.matrix[(slice(None), *[None] * (points.ndim - 2))]
        # Not a matrix product, which autocast and TF32 would round to a fraction of a pixel.
        *columns, mapped = matrix.unbind(-1)
        for column, coordinate in zip(columns, points.split(1, -1), strict=True):
            mapped = torch.addcmul(mapped, column, coordinate)
        if not _is_projective(self.matrix):
            return mapped
        divisor = mapped[..., -1:]
        visible = divisor * matrix[..., -1, -1:] > 0
        quotient = mapped[..., :-1] / torch.where(visible, divisor, 1)
        return torch.where(visible | quotient.isnan(), quotient, math.inf)

    def inverse(self) -> "MatrixMap":
        """Return the inverse matrices, which are not finite where `matrix` is singular."""
        square = _square(at_least_float32(self.matrix))
        return MatrixMap(_algebra.inverse(square)[:, : self.matrix.shape[1]], self.align_corners)


@dataclass(frozen=True)
class Frame:
    """What a family of transforms knows about the image that it is to warp."""

    rank: int
    align_corners: bool = False
    input_size: tuple[int, ...] | None = None
    """The image's spatial size. None stands for any square or cube."""
    operators: Operators = field(default_factory=Operators)

    def extents(self, spacing: Sequence[float] | None = None) -> list[float]:
        """The length of one normalized unit along x, y, z, for a `spacing` ordered like a size."""
        pixels = half_lengths(self.input_size or (2,) * self.rank, self.align_corners)
        steps = reversed(spacing or (1.0,) * self.rank)
        return [count * step for count, step in zip(pixels, steps, strict=True)]


class PointMap(Transform):
    """The maps that a function of points describes.

    Args:
        function: From output points (N or 1, P, D) to input points (N, P, D).
        parameters: (N, ...), which give the batch, and the dtype and device of grids.
        frame: As passed to `Parameterization.build`.
        inverse: The same for input points, if there is a closed form.
        displacements: From a spatial size to `grid(size)` minus the identity's, if there is a
            quicker way than point by point.
    """

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        parameters: Tensor,
        frame: Frame,
        *,
        inverse: Callable[[Tensor], Tensor] | None = None,
        displacements: Callable[[Sequence[int]], Tensor] | None = None,
    ) -> None:
        self.parameters = parameters
        self.frame = frame
        self.align_corners = frame.align_corners
        self._function = function
        self._inverse = inverse
        self._displacements = displacements

    def grid(self, size: Sequence[int]) -> Tensor:
        size = spatial_size(size, self.frame.rank)
        centres = self.frame.operators.identity_grid(size, self.parameters, self.align_corners)
        if self._displacements is None:
            return self.map_points(centres)
        return centres + self._displacements(size)

    def map_points(self, points: Tensor) -> Tensor:
        _check_points(points, self.parameters.shape[0], self.frame.rank)
        listed = points.reshape(points.shape[0], math.prod(points.shape[1:-1]), self.frame.rank)
        mapped = self._function(listed.to(torch.promote_types(points.dtype, self.parameters.dtype)))
        return mapped.reshape(mapped.shape[0], *points.shape[1:])

    def inverse(self) -> Transform:
        if self._inverse is None:
            return super().inverse()
        return PointMap(self._inverse, self.parameters, self.frame, inverse=self._function)


class _Composition(Transform):
    def __init__(self, outer: Transform, inner: Transform) -> None:
        self.outer, self.inner = outer, inner
        self.align_corners = inner.align_corners

    def grid(self, size: Sequence[int]) -> Tensor:
        return self.outer.map_points(self.inner.grid(size))

    def map_points(self, points: Tensor) -> Tensor:
        return self.outer.map_points(self.inner.map_points(points))

    def inverse(self) -> Transform:
        return self.inner.inverse() @ self.outer.inverse()


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        self.forward = forward
        self.align_corners = forward.align_corners

    def grid(self, size: Sequence[int]) -> Tensor:
        like = self.forward.grid([1] * len(size))
        return self.map_points(Operators().identity_grid(size, like, self.align_corners))

    def map_points(self, points: Tensor) -> Tensor:
        return _newton.solve(self.forward.map_points, points)

    def inverse(self) -> Transform:
        return self.forward


def folded_percent(transform: Transform, size: Sequence[int]) -> Tensor:
    """(N,): the share of an output's pixels at which the Jacobian's determinant is not positive."""
    return 100 * (~(transform.determinants(size) > 0)).flatten(1).float().mean(1)


def _is_projective(matrix: Tensor) -> bool:
    return matrix.shape[1] == matrix.shape[2]


def _square(matrix: Tensor) -> Tensor:
    if _is_projective(matrix):
        return matrix
    last_row = torch.eye(matrix.shape[2], dtype=matrix.dtype, device=matrix.device)[-1:]
    return torch.cat([matrix, last_row.expand(matrix.shape[0], -1, -1)], 1)


def _check_points(points: Tensor, batch: int, rank: int) -> None:
    if (
        points.ndim < 2
        or points.shape[-1] != rank
        or not (points.shape[0] == 1 or points.shape[0] == batch or batch == 1)
    ):
        raise ValueError(f"points must be ({batch} or 1, ..., {rank}), got {tuple(points.shape)}")
