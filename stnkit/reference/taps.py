"""Along one axis: which pixels a position reads, with what weights, under each padding."""

from typing import NamedTuple

import torch
from torch import Tensor

from .filters import cubic_lobes, weigh

# Further out than this no tap of an unstretched filter touches the image.
_REACH_PX = 3


class Tap(NamedTuple):
    """One pixel that each point reads. All fields are (N, *points)."""

    pixel: Tensor  # int64, always within the image
    weight: Tensor
    inside: Tensor  # False where the tap fell outside, and `pixel` is only a stand-in


def is_undefined(position_px: Tensor, padding: str) -> Tensor:
    """Where a position names no place: NaN, or infinity on a repeating image."""
    if padding in ("reflection", "circular"):
        return ~position_px.isfinite()
    return position_px.isnan()


def _clamp(position_px: Tensor, low: int, high: int) -> Tensor:
    """Like `clamp`, but with no gradient at the bounds themselves."""
    between = (position_px > low) & (position_px < high)
    return torch.where(between, position_px, position_px.detach().clamp(low, high))


def _mirror_span(length: int, align_corners: bool) -> int:
    """The distance between the two mirrors; with one aligned pixel any distance will do."""
    return max(length - 1, 1) if align_corners else length


def _mirror(position_px: Tensor, length: int, align_corners: bool) -> Tensor:
    first_mirror_px = 0.0 if align_corners else -0.5
    span = _mirror_span(length, align_corners)
    phase = torch.fmod((position_px - first_mirror_px).abs(), 2 * span)
    mirrored = torch.where(phase < span, phase, 2 * span - phase) + first_mirror_px
    return _clamp(mirrored, 0, length - 1)


def move_point(
    position_px: Tensor,
    length: int,
    mode: str,
    padding: str,
    align_corners: bool,
    reach_px: int = _REACH_PX,
) -> Tensor:
    """Apply the paddings that move the point, and bring any other near enough to be an index."""
    if padding == "border" and mode != "bicubic":
        return _clamp(position_px, 0, length - 1)
    if padding == "reflection" and mode != "bicubic":
        return _mirror(position_px, length, align_corners)
    if padding == "reflection":
        return torch.fmod(position_px, 2 * _mirror_span(length, align_corners))
    if padding == "circular":
        # Two periods, so that a tie still rounds to the same even pixel when the length is odd.
        return torch.fmod(position_px, 2 * length)
    return _clamp(position_px, -reach_px, length - 1 + reach_px)


def _spread(position_px: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The (pixel, weight) pairs around a position, on an endless axis."""
    if mode == "nearest":
        # The product keeps the coordinates in the graph, with their gradient of zero.
        return [(position_px.detach().round(), 1 + 0 * position_px)]
    left = position_px.detach().floor()
    fraction = position_px - left
    if mode == "bilinear":
        return [(left, weigh(mode, fraction)), (left + 1, weigh(mode, 1 - fraction))]
    return [
        (left - 1, cubic_lobes(1 + fraction)[1]),
        (left, cubic_lobes(fraction)[0]),
        (left + 1, cubic_lobes(1 - fraction)[0]),
        (left + 2, cubic_lobes(2 - fraction)[1]),
    ]


def move_tap(pixel: Tensor, length: int, mode: str, padding: str, align_corners: bool) -> Tensor:
    if padding == "circular":
        return pixel.long() % torch.full((), length, device=pixel.device)
    if padding == "cutoff" or (padding == "border" and mode == "bicubic"):
        return pixel.long().clamp(0, length - 1)
    if padding == "reflection" and mode == "bicubic":
        return _mirror(pixel, length, align_corners).long()
    return pixel.long()


def axis_taps(
    position_px: Tensor, length: int, mode: str, padding: str, align_corners: bool
) -> list[Tap]:
    """The taps of positions that are not `is_undefined`."""
    position_px = move_point(position_px, length, mode, padding, align_corners)
    taps = []
    for unbounded, weight in _spread(position_px, mode):
        pixel = move_tap(unbounded, length, mode, padding, align_corners)
        taps.append(Tap(pixel.clamp(0, length - 1), weight, (pixel >= 0) & (pixel < length)))
    return taps
