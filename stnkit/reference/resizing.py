"""Resizing, one axis after another. Each axis's taps are worked out on the host."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from .filters import RADIUS, weigh
from .formats import stored_like, working_dtype


def _count(length: int, dtype: torch.dtype) -> Tensor:
    return torch.arange(length, dtype=dtype, device="cpu")


def _step(length: int, new_length: int, factor: float | None, align_corners: bool) -> float:
    """Input pixels per output pixel."""
    if align_corners:
        return (length - 1) / (new_length - 1) if new_length > 1 else 0.0
    return length / new_length if factor is None else 1 / factor


def _nearest_pixels(length: int, new_length: int, step: float, mode: str) -> Tensor:
    # In float32 on purpose: its rounding decides ties, and models are trained on torch's choice.
    outputs = _count(new_length, torch.float32) + (0.5 if mode == "nearest-exact" else 0.0)
    return (outputs * step).floor().long().clamp(max=length - 1)


def _area_band(length: int, new_length: int) -> tuple[Tensor, Tensor]:
    """Pixels and weights, both (outputs, taps): every pixel that an output's cell touches."""
    outputs = _count(new_length, torch.int64).unsqueeze(1)
    pixels = outputs * length // new_length + _count(length // new_length + 2, torch.int64)
    return pixels, (pixels * new_length < (outputs + 1) * length).double()


def _covered_band(new_length: int, step: float) -> tuple[Tensor, Tensor]:
    """Pixels and weights, both (outputs, taps): how much of each pixel an output's cell covers."""
    start_px = _count(new_length, torch.float64).unsqueeze(1) * step
    pixels = start_px.floor() + _count(math.ceil(step) + 1, torch.float64)
    covered = torch.minimum(start_px + step, pixels + 1) - torch.maximum(start_px, pixels)
    return pixels.long(), torch.where(covered > 1e-9, covered, 0.0)


def _filter_band(
    length: int, new_length: int, step: float, mode: str, antialias: bool, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """Pixels and weights, both (outputs, taps): the filter, centred on each output."""
    outputs = _count(new_length, torch.float64).unsqueeze(1)
    centre_px = outputs * step if align_corners else (outputs + 0.5) * step - 0.5
    # `max` would fix an exported graph to the side of 1 that the example's ratio is on.
    stretch = cast(float, torch.sym_max(step, 1.0)) if antialias else 1.0
    reach = math.ceil(RADIUS[mode] * stretch)
    pixels = centre_px.floor() + _count(2 * reach, torch.float64) - (reach - 1)
    distance = (pixels - centre_px).abs() / stretch
    used = distance < RADIUS[mode]
    if antialias:
        used = used & (pixels >= 0) & (pixels < length)
    return pixels.long(), torch.where(used, weigh(mode, distance, antialias), 0.0)


def _apply_band(image: Tensor, pixels: Tensor, weights: Tensor) -> Tensor:
    """Replace the last axis by normalised sums over clamped taps."""
    weights = (weights / weights.sum(1, keepdim=True)).to(image.dtype).to(image.device)
    pixels = pixels.clamp(0, image.shape[-1] - 1).to(image.device)
    taps = image.index_select(-1, pixels.flatten()).reshape(*image.shape[:-1], *pixels.shape)
    # Bands are padded to one width, and the padding must not pick up a NaN.
    return (torch.where(weights != 0, taps, 0.0) * weights).sum(-1)


def resize(
    input: Tensor,
    size: Sequence[int] | None = None,
    mode: str = "bilinear",
    *,
    scale_factor: Sequence[float] | None = None,
    antialias: bool = True,
    align_corners: bool = False,
) -> Tensor:
    """Resize as many last axes as `size` or `scale_factor` has entries."""
    # Step 1: the new length of each axis.
    factors = scale_factor or ()
    if size is None:
        lengths = input.shape[-len(factors) :]
        size = [math.floor(n * factor) for n, factor in zip(lengths, factors, strict=True)]

    # Step 2: sums, the backward's too, are made in floats; copied integers need none.
    copies = mode in ("nearest", "nearest-exact")
    image = input if copies and not input.is_floating_point() else input.to(working_dtype(input))

    # Step 3: the axes in turn.
    for axis in range(-len(size), 0):
        length, new_length = input.shape[axis], size[axis]
        factor = factors[axis] if factors else None
        step = _step(length, new_length, factor, align_corners and not copies)
        if copies:
            pixels = _nearest_pixels(length, new_length, step, mode)
            image = image.index_select(axis, pixels.to(image.device))
            continue
        if mode == "area":
            band = _area_band(length, new_length)
        elif mode == "inter-area":
            band = _covered_band(new_length, step)
        else:
            band = _filter_band(length, new_length, step, mode, antialias, align_corners)
        image = _apply_band(image.transpose(axis, -1), *band).transpose(axis, -1)
    return stored_like(image, input)
