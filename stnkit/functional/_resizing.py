"""Changing the size of images."""

import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from stnkit._ops.memory import is_channels_last
from stnkit._ops.repeated import RepeatedResize
from stnkit._ops.resize import encode
from stnkit._ops.resize import resize as resize_operator
from stnkit.functional import _names, _shortcuts
from stnkit.functional._arguments import (
    SizeLike,
    is_scalar,
    require_image,
    require_pixels,
    require_tensor,
    spatial_size,
    substitute_for_kernels,
)

_UNFILTERED = ("nearest", "nearest-exact", "area", "inter-area")


def resize(
    input: Tensor,
    size: SizeLike | None = None,
    mode: str = "bilinear",
    *,
    scale_factor: float | Sequence[float] | None = None,
    antialias: bool = True,
    align_corners: bool = False,
) -> Tensor:
    """Resize 1, 2 or 3 axes, by default filtering out the detail that would alias.

    Args:
        input: Any shape.
        size: A sequence resizes that many last axes; a number, every axis after the first two.
        mode: `nearest`, `nearest-exact`, `area`, `inter-area`, `bilinear`, `bicubic` or `lanczos`.
        scale_factor: Instead of `size`, and likewise a sequence or a number. An axis of length n
            becomes `floor(n * scale_factor)` long.
        antialias: Widen the filter when shrinking, as Pillow does. The nearest and area modes
            ignore it.
        align_corners: Map the centres of the end pixels to each other, not the outer edges. Only
            for `bilinear`, `bicubic` and `lanczos`.

    Returns:
        A tensor in the dtype and memory format of `input`.

    Example:
        >>> resize(torch.tensor([0.0, 7.0, 0.0, 7.0]), (2,))
        tensor([3., 4.])
    """
    settings = (size, mode, scale_factor, antialias, align_corners)
    key, repeat = _shortcuts.look_up((input,), "resize", *settings)
    if repeat:
        return repeat(input)

    mode = _names.resize_mode(mode)
    if align_corners and mode in _UNFILTERED:
        raise ValueError(f"align_corners needs an interpolating mode, got mode={mode!r}")
    lengths, factors = _new_size(input, size, scale_factor)
    return _resize(input, lengths, factors, mode, antialias, align_corners, key)


def interpolate(
    input: Tensor,
    size: SizeLike | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`resize` with the signature and defaults of `torch.nn.functional.interpolate`.

    `input` is (N, C, *spatial), and every mode works at every rank. With
    `recompute_scale_factor`, `scale_factor` sets only the size, and not the step between samples.

    Example:
        >>> interpolate(torch.tensor([[[1.0, 2.0]]]), scale_factor=2)
        tensor([[[1., 1., 2., 2.]]])
    """
    settings = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    key, repeat = _shortcuts.look_up((input,), "interpolate", *settings)
    if repeat:
        return repeat(input)

    mode = _names.resize_mode(mode)
    if mode in _UNFILTERED and (align_corners is not None or antialias):
        option = "antialias" if antialias else "align_corners"
        raise ValueError(f"{option} needs an interpolating mode, got mode={mode!r}")
    if recompute_scale_factor and size is not None:
        raise ValueError(f"recompute_scale_factor needs scale_factor, got size={size!r}")
    lengths, factors = _new_size(input, size, scale_factor)
    if len(lengths) != input.dim() - 2:
        raise ValueError(
            f"{'size' if factors is None else 'scale_factor'} must cover the spatial axes of an "
            f"input (N, C, *spatial), got {len(lengths)} axes for {tuple(input.shape)}"
        )
    factors = None if recompute_scale_factor else factors
    return _resize(input, lengths, factors, mode, antialias, bool(align_corners), key)


def _new_size(
    input: Tensor, size: Any, scale_factor: Any
) -> tuple[tuple[int, ...], tuple[float, ...] | None]:
    """The lengths of the resized axes, and their factors if those were given."""
    require_tensor("input", input)
    _names.require_one_of(size, scale_factor)
    name, given = ("size", size) if scale_factor is None else ("scale_factor", scale_factor)
    scalar = is_scalar(given)
    rank = input.dim() - 2 if scalar else len(given)
    if not 1 <= rank <= min(3, input.dim()):
        raise ValueError(
            f"{name} must resize 1, 2 or 3 axes (a number resizes those after the first two), "
            f"got {name}={given!r} for input {tuple(input.shape)}"
        )
    require_pixels(input, rank)
    if scale_factor is None:
        return spatial_size(size, rank), None
    factors = tuple([_factor(factor) for factor in ([given] * rank if scalar else given)])
    lengths = [torch.sym_int(n * f) for n, f in zip(input.shape[-rank:], factors, strict=True)]
    return spatial_size(lengths, rank, "the size that scale_factor gives"), factors


def _factor(value: Any) -> float:
    if not (isinstance(value, (float, int, Real, Tensor)) and is_scalar(value)):
        raise TypeError(f"scale_factor must be made of numbers, got {value!r}")
    factor = float(value)
    if not 0 < factor < math.inf:
        raise ValueError(f"scale_factor must be positive and finite, got {value!r}")
    return factor


def _resize(
    input: Tensor,
    lengths: tuple[int, ...],
    factors: tuple[float, ...] | None,
    mode: str,
    antialias: bool,
    align_corners: bool,
    key: Hashable,
) -> Tensor:
    require_image(input, mode)
    output: Tensor
    if plain := substitute_for_kernels(input):
        output = plain.resize(
            *(input, None if factors else lengths, mode),
            scale_factor=factors,
            antialias=antialias,
            align_corners=align_corners,
        )
        return output

    rank = len(lengths)
    image = input
    if input.dim() != rank + 2:
        leading = input.shape[:-rank]
        channels = leading[-1] if leading else 1
        image = input.reshape(math.prod(leading[:-1]), channels, *input.shape[-rank:])
    steps = (0.0,) * rank if factors is None else tuple([1 / f for f in factors[::-1]])
    options = encode(mode, antialias, align_corners)
    output = resize_operator(image, lengths, steps, options, is_channels_last(image))
    if image is not input:
        return output.reshape(*input.shape[:-rank], *lengths)
    _shortcuts.remember(key, RepeatedResize.of, (input,), lengths, steps, options)
    return output
