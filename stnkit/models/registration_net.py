"""Aligns a moving image to a fixed one in a single pass (after Balakrishnan et al., 2019)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stnkit._precision import at_least_float32
from stnkit._settings import check_choice, check_counts
from stnkit.models.networks import NetworkFactory
from stnkit.nn import (
    Affine,
    Dense,
    Diffeomorphic,
    Parameterization,
    PointMap,
    SpatialTransformer,
    Transform,
)
from stnkit.nn.operators import Operators, half_lengths, per_axis

_KINDS = ("affine", "dense", "diffeomorphic")
# An affine map shows at this size, where even a large one moves things by a few pixels only.
_AFFINE_SIDE = 32


class Alignment(NamedTuple):
    warped: Tensor
    """The moving images, aligned: (N, C, *size)."""
    transform: Transform
    """From the fixed images to the moving ones."""
    fields: list[Tensor]
    """The displacements to keep smooth: (N, *field_size, D) each, in normalized units."""


class RegistrationNet(nn.Module):
    """Maps pairs (N, 2 * C, *size), the moving image first, to the moving image aligned.

    Args:
        input_shape: (2 * C, *size) of one pair, in 2D or 3D.
        transform: `affine`, `dense` or `diffeomorphic`, or a list of these. Each stage of a list
            sees what the earlier ones achieved, and the moving image is sampled once through all.
        network: Makes each stage's network, which predicts a field of any size, in pixels. An
            affine stage runs it on a small copy of the pair, and fits a matrix to the field.
        steps: As in `Diffeomorphic`.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        transform: str | Sequence[str],
        network: NetworkFactory,
        steps: int = 7,
    ) -> None:
        super().__init__()
        shape = check_counts("input_shape", input_shape)
        if len(shape) not in (3, 4) or shape[0] % 2 or min(shape[1:]) < 4:
            raise ValueError(
                "input_shape must be a pair of images or volumes, (2 * C, *size), of at least 4 "
                f"pixels a side, got {shape}"
            )
        self.stages = nn.ModuleList()
        names = transform if isinstance(transform, list | tuple) and transform else [transform]
        for kind in [check_choice("transform", name, _KINDS) for name in names]:
            if kind == "affine":
                localizer, family = _affine_parts(shape, network)
            else:
                localizer, family = _field_parts(shape, network, kind, steps)
            # Both images are on one grid, so little shrinks, and torch has no twin of the filter.
            stage = SpatialTransformer(
                localizer, family, shape[1:], padding_mode="border", antialias=False
            )
            stage.start_at_identity()
            self.stages.append(stage)

    def align(self, pairs: Tensor) -> Alignment:
        moving, fixed = pairs.chunk(2, 1)
        so_far: Alignment | None = None
        for stage in self.stages.children():
            assert isinstance(stage, SpatialTransformer)
            guide = pairs if so_far is None else torch.cat([so_far.warped, fixed], 1)
            transform = stage.localize(moving, guide)
            fields = [transform.parameters] if isinstance(transform, PointMap) else []
            if so_far is not None:
                transform, fields = so_far.transform @ transform, so_far.fields + fields
            so_far = Alignment(stage.sample(moving, transform), transform, fields)
        assert so_far is not None
        return so_far

    def forward(self, pairs: Tensor) -> Tensor:
        return self.align(pairs).warped


class _Flow(nn.Module):
    """From pairs to displacements (N, D, *size), in normalized units and at least float32."""

    def __init__(self, shape: Sequence[int], make: NetworkFactory) -> None:
        super().__init__()
        rank = len(shape) - 1
        self.units = [1 / pixels for pixels in half_lengths(shape[1:], False)]
        self.network = make(input_shape=shape, num_outputs=rank)
        # An empty batch gives the size of the field for no arithmetic.
        field = self.network.eval()(torch.empty(0, *shape))
        self.network.train()
        if field.ndim != rank + 2 or field.shape[1] != rank:
            raise ValueError(
                f"network must give (N, {rank}) and {rank} spatial axes, got {tuple(field.shape)}"
            )
        self.size = tuple(field.shape[2:])

    def forward(self, pairs: Tensor) -> Tensor:
        moving, fixed = pairs.chunk(2, 1)
        # The two are nearly equal. Given as they are, a network takes long to find the difference.
        field: Tensor = self.network(torch.cat([4 * (moving - fixed), 2 * (moving + fixed - 1)], 1))
        field = at_least_float32(field)
        return field * per_axis(self.units, field).reshape(-1, *[1] * len(self.size))


class _AffineFit(nn.Module):
    """The parameters of the `Affine` map nearest to a field, by least squares."""

    def __init__(self) -> None:
        super().__init__()
        self.operators = Operators()

    def forward(self, field: Tensor) -> Tensor:
        centres = self.operators.identity_grid(field.shape[2:], field, False).flatten(0, -2)
        # Over a regular grid x, y, z and 1 are orthogonal, so each is fitted by itself.
        basis = F.pad(centres / centres.square().mean(0).clamp_min(1e-6), (0, 1), value=1)
        return (field.flatten(2)[..., None] * basis).mean(2)


def _affine_parts(
    shape: tuple[int, ...], make: NetworkFactory
) -> tuple[nn.Module, Parameterization]:
    channels, *size = shape
    windows = tuple(math.ceil(side / _AFFINE_SIDE) for side in size)
    seen = [math.ceil(side / window) for side, window in zip(size, windows, strict=True)]
    pooling: type[nn.Module] = nn.AvgPool2d if len(size) == 2 else nn.AvgPool3d
    stages = pooling(windows, ceil_mode=True), _Flow((channels, *seen), make), _AffineFit()
    return nn.Sequential(*stages), Affine(len(size))


def _field_parts(
    shape: tuple[int, ...], make: NetworkFactory, kind: str, steps: int
) -> tuple[nn.Module, Parameterization]:
    flow, rank = _Flow(shape, make), len(shape) - 1
    if kind == "dense":
        return flow, Dense(flow.size, rank)
    return flow, Diffeomorphic(flow.size, rank, steps=steps)
