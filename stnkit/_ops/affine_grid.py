"""The operator that turns matrices into grids, and the calculus of those matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stnkit._ops.batching import stacked
from stnkit._ops.library import kernel
from stnkit._ops.memory import launch, new_tensor
from stnkit._ops.operator import Fused, Primitive, Tensors

_affine_grid_into = kernel("affine_grid_into")
_affine_grid_backward_into = kernel("affine_grid_backward_into")


class _Map:
    """theta's map at each output point, in differentiable torch operators.

    Products are element-wise, because autocast and TF32 would round a matrix product.
    """

    def __init__(self, theta: Tensor, size: Sequence[int], align_corners: bool) -> None:
        self.rank = rank = len(size)
        identity = torch.eye(rank, rank + 1, dtype=theta.dtype, device=theta.device)
        self.points = affine_grid(identity[None], size, align_corners)
        self.projective = theta.shape[1] > rank
        if self.projective:
            rows = self._rows(theta)
            facing = theta[:, rank, rank].sign().reshape(-1, *[1] * (rank + 1))
            self.visible = rows[..., rank:] * facing > 0
            self.divisor = torch.where(self.visible, rows[..., rank:], 1.0)
            self.mapped = torch.where(self.visible, rows[..., :rank], 0.0) / self.divisor

    def _rows(self, matrix: Tensor) -> Tensor:
        matrix = matrix[(slice(None), *[None] * self.rank)]
        return (matrix[..., :-1] * self.points.unsqueeze(-2)).sum(-1) + matrix[..., -1]

    def push_forward(self, change: Tensor) -> Tensor:
        rows = self._rows(change)
        if not self.projective:
            return rows
        moved = rows[..., :-1] - self.mapped * rows[..., -1:]
        return torch.where(self.visible, moved / self.divisor, 0.0)

    def pull_back(self, upstream: Tensor) -> Tensor:
        if self.projective:
            upstream = torch.where(self.visible, upstream, 0.0) / self.divisor
            upstream = torch.cat([upstream, -(upstream * self.mapped).sum(-1, keepdim=True)], -1)
        axes = tuple(range(1, self.rank + 1))
        columns = [(upstream * along).sum(axes) for along in self.points.split(1, -1)]
        return torch.stack([*columns, upstream.sum(axes)], -1)


def grid_tangent(theta: Tensor, change: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """How the grid of `theta` moves when `theta` moves by `change`."""
    return _Map(theta, size, align_corners).push_forward(change)


class AffineGrid(Primitive):
    name = "affine_grid"
    signature = "(Tensor theta, SymInt[] size, bool align_corners) -> Tensor"
    tensor_count = 1

    def allocate(self, theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        return new_tensor(theta, (theta.shape[0], *size, len(size)))

    def run(self, theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        grid = self.allocate(theta, size, align_corners)
        launch(_affine_grid_into, theta, grid, theta, align_corners)
        return grid

    def backward(
        self,
        upstream: Tensor,
        needed: Sequence[bool],
        theta: Tensor,
        size: Sequence[int],
        align_corners: bool,
    ) -> Tensors:
        return (affine_grid_backward(upstream, theta, align_corners),)

    def tangent(
        self, tangents: Tensors, theta: Tensor, size: Sequence[int], align_corners: bool
    ) -> Tensor:
        assert tangents[0] is not None
        return grid_tangent(theta, tangents[0], size, align_corners)

    def batch(
        self,
        count: int,
        axes: Sequence[int | None],
        theta: Tensor,
        size: Sequence[int],
        align_corners: bool,
    ) -> Tensor:
        theta = stacked(theta, axes[0], count)
        grid: Tensor = self(theta.flatten(0, 1), size, align_corners)
        return grid.unflatten(0, theta.shape[:2])


class AffineGridBackward(Fused):
    name = "affine_grid_backward"
    signature = "(Tensor upstream, Tensor theta, bool align_corners) -> Tensor"
    tensor_count = 2

    def allocate(self, upstream: Tensor, theta: Tensor, align_corners: bool) -> Tensor:
        return new_tensor(theta, theta.shape)

    def run(self, upstream: Tensor, theta: Tensor, align_corners: bool) -> Tensor:
        gradient = self.allocate(upstream, theta, align_corners)
        if upstream.numel() == 0:
            return gradient.zero_()
        launch(_affine_grid_backward_into, theta, gradient, upstream, theta, align_corners)
        return gradient

    def compose(self, upstream: Tensor, theta: Tensor, align_corners: bool) -> Tensor:
        return _Map(theta, upstream.shape[1:-1], align_corners).pull_back(upstream)


affine_grid = AffineGrid()
affine_grid_backward = AffineGridBackward()
