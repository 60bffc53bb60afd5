"""Transforms as values, and the modules that make them from a localiser's output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stnkit.functional import affine_grid


class Transform(ABC):
    """A batch of maps from output to input, in normalized coordinates ordered x, y, z."""

    matrix: Tensor | None = None
    """The theta that `warp` takes, or None for a map that no matrix describes."""

    @abstractmethod
    def grid(self, size: Sequence[int]) -> Tensor:
        """Return where each pixel of an output of this spatial size reads: (N, *size, D)."""

    @abstractmethod
    def map_points(self, points: Tensor) -> Tensor:
        """Return the input positions of output `points`: (N or 1, ..., D) to (N, ..., D)."""


class AffineMap(Transform):
    """The maps `p -> matrix[n] @ (p, 1)`.

    Args:
        matrix: (N, D, D+1).
        align_corners: The pixel convention of `grid`.
    """

    matrix: Tensor

    def __init__(self, matrix: Tensor, align_corners: bool = False) -> None:
        if matrix.ndim != 3 or matrix.shape[2] != matrix.shape[1] + 1:
            raise ValueError(f"matrix must be (N, D, D+1), got {tuple(matrix.shape)}")
        self.matrix = matrix
        self.align_corners = align_corners

    def grid(self, size: Sequence[int]) -> Tensor:
        return affine_grid(self.matrix, size, self.align_corners)

    def map_points(self, points: Tensor) -> Tensor:
        batch, rank, _ = self.matrix.shape
        if (
            points.ndim < 2
            or points.shape[-1] != rank
            or not (points.shape[0] in (1, batch) or batch == 1)
        ):
            raise ValueError(
                f"points must be ({batch} or 1, ..., {rank}), got {tuple(points.shape)}"
            )
        matrix = self.matrix.reshape(batch, *[1] * (points.ndim - 2), rank, rank + 1)
        # Not a matrix product, which autocast and TF32 would round to a fraction of a pixel.
        return (matrix[..., :rank] * points.unsqueeze(-2)).sum(-1) + matrix[..., rank]


class Parameterization(nn.Module, ABC):
    """Turns (N, `num_parameters`) numbers into a `Transform`. Zeros give the identity."""

    num_parameters: int

    @abstractmethod
    def forward(self, parameters: Tensor, align_corners: bool = False) -> Transform:
        """Return the transform that `parameters` describe."""


class Affine(Parameterization):
    """Any affine map. The D * (D+1) parameters are its matrix minus the identity, row by row.

    Args:
        rank: D, the number of spatial axes.

    Example:
        >>> Affine()(torch.tensor([[0.0, 0.0, 0.5, 0.0, 0.0, 0.0]])).matrix
        tensor([[[1.0000, 0.0000, 0.5000],
                 [0.0000, 1.0000, 0.0000]]])
    """

    def __init__(self, rank: int = 2) -> None:
        super().__init__()
        if rank not in (1, 2, 3):
            raise ValueError(f"rank must be 1, 2 or 3, got {rank!r}")
        self.rank = rank
        self.num_parameters = rank * (rank + 1)

    def forward(self, parameters: Tensor, align_corners: bool = False) -> AffineMap:
        if parameters.ndim != 2 or parameters.shape[1] != self.num_parameters:
            raise ValueError(
                f"the parameters of a {self.rank}D affine transform (the localizer's output) "
                f"must be (N, {self.num_parameters}), got {tuple(parameters.shape)}"
            )
        # In bfloat16, one plus a small offset is one.
        dtype = torch.promote_types(parameters.dtype, torch.float32)
        identity = torch.eye(self.rank, self.rank + 1, dtype=dtype, device=parameters.device)
        return AffineMap(identity + parameters.unflatten(1, identity.shape), align_corners)

    def extra_repr(self) -> str:
        return f"rank={self.rank}"
