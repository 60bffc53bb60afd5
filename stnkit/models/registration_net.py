"""Aligns a moving image to a fixed one in a single pass (after Balakrishnan et al., 2019)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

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
from stnkit.nn.operators import half_lengths, per_axis

_KINDS = ("affine", "dense", "diffeomorphic")
# An affine map shows at this size, and a network that sees no more needs no more weights.
_AFFINE_SIDE = 32
# A unit of an affine parameter is half the image: too long a step at the rate that suits a field.
_AFFINE_UNIT = 0.1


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
        affine_network: Makes the network that predicts a matrix.
        field_network: Makes the network that predicts a field, of any size, in pixels.
        steps: As in `Diffeomorphic`.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        transform: str | Sequence[str],
        affine_network: NetworkFactory,
        field_network: NetworkFactory,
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
                localizer, family = _affine_parts(shape, affine_network)
            else:
                localizer, family = _field_parts(shape, field_network, kind, steps)
            stage = SpatialTransformer(localizer, family, shape[1:], padding_mode="border")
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


class _Scaled(nn.Module):
    """Multiplies each channel by its own unit, in at least float32."""

    def __init__(self, units: Sequence[float]) -> None:
        super().__init__()
        self.units = tuple(units)

    def forward(self, values: Tensor) -> Tensor:
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        return values * per_axis(self.units, values).reshape(-1, *[1] * (values.ndim - 2))


def _affine_parts(
    shape: tuple[int, ...], make: NetworkFactory
) -> tuple[nn.Module, Parameterization]:
    channels, *size = shape
    family = Affine(len(size))
    windows = tuple(math.ceil(side / _AFFINE_SIDE) for side in size)
    seen = [math.ceil(side / window) for side, window in zip(size, windows, strict=True)]
    pooling: type[nn.Module] = nn.AvgPool2d if len(size) == 2 else nn.AvgPool3d
    network = make(input_shape=(channels, *seen), num_outputs=family.num_parameters)
    return nn.Sequential(pooling(windows, ceil_mode=True), network, _Scaled([_AFFINE_UNIT])), family


def _field_parts(
    shape: tuple[int, ...], make: NetworkFactory, kind: str, steps: int
) -> tuple[nn.Module, Parameterization]:
    rank = len(shape) - 1
    network = make(input_shape=shape, num_outputs=rank)
    # On the meta device, so that learning the size of the field costs no arithmetic.
    state = {name: value.to("meta") for name, value in network.state_dict().items()}
    field = torch.func.functional_call(network, state, torch.empty(2, *shape, device="meta"))
    if field.ndim != rank + 2 or field.shape[1] != rank:
        raise ValueError(
            f"field_network must give (N, {rank}) and {rank} spatial axes, got {tuple(field.shape)}"
        )
    size = field.shape[2:]
    family = Dense(size, rank) if kind == "dense" else Diffeomorphic(size, rank, steps=steps)
    units = [1 / pixels for pixels in half_lengths(shape[1:], False)]
    return nn.Sequential(network, _Scaled(units)), family
