"""The pixels that each antialiased point reads: a box that holds the largest footprint."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from .coordinates import Coordinate
from .filters import RADIUS, weigh
from .footprints import WIDEST, footprint_of
from .stencil import Stencil, classify_points
from .taps import Tap, move_point, move_tap

# Further out than this no box touches the image.
_REACH_PX = 64


def _half_length(extent_px: Tensor, most: float) -> int:
    """Of the box. Where the values cannot be looked at, the most that it can need."""
    values = torch.func.debug_unwrap(extent_px)
    if torch.compiler.is_exporting():
        length = _ceiling(values)
        torch._check(length >= 1)
        return length
    capturing = values.is_cuda and torch.cuda.is_current_stream_capturing()
    if torch.compiler.is_compiling() or is_fake(values) or values.is_meta or capturing:
        return math.ceil(most)
    return _ceiling(values) if values.numel() else 1


def _ceiling(extent_px: Tensor) -> int:
    return extent_px.max().ceil().long().item()  # type: ignore[return-value]


class FootprintStencil(Stencil):
    """It has one `Tap`, whose fields have a last axis that runs through the box."""

    def __init__(
        self,
        points: Sequence[Coordinate],
        jacobian: Tensor,
        size: Sequence[int],
        mode: str,
        padding_mode: str | Sequence[str],
        align_corners: bool,
    ) -> None:
        rank, radius = len(size), RADIUS[mode]
        paddings = [padding_mode] * rank if isinstance(padding_mode, str) else padding_mode
        self.undefined, reads = classify_points(points, paddings)
        footprint = footprint_of(jacobian)

        # Step 1: along each axis, the taps' distances and the pixels that they read.
        distances, stride = [], 1
        inside = reads.reshape(*reads.shape, *[1] * rank)
        reads_fill, pixel = torch.zeros_like(inside), torch.zeros_like(inside, dtype=torch.int64)
        for axis, (point, padding) in enumerate(zip(points, paddings, strict=True)):
            length = size[-1 - axis]
            rules = (padding, align_corners)
            position_px = torch.where(reads, point.position_px, 0.0)
            near = move_point(position_px, length, "bicubic", *rules, reach_px=_REACH_PX)
            if mode == "bilinear":
                # The value is the same, but this has the plain filter's derivative at its kinks.
                plain = move_point(near, length, mode, *rules)
                near = torch.where(footprint.shrinks, near, plain)
            near = near.reshape(*reads.shape, *[1] * rank)
            half = _half_length(
                radius * footprint.extent_px[..., axis], radius * WIDEST * rank**0.5
            )
            steps = torch.arange(1 - half, half + 1, device=near.device).to(near.dtype)
            steps = steps.reshape(-1, *[1] * axis)
            cell = near.detach().floor()
            distances.append(steps - (near - cell))
            tap = move_tap(cell + steps, length, "bicubic", *rules)
            on_image = (tap >= 0) & (tap < length)
            inside = inside & on_image
            if padding == "constant":
                reads_fill = reads_fill | ~on_image
            pixel, stride = pixel + tap.clamp(0, length - 1) * stride, stride * length

        # Step 2: weigh each tap by its distance in the filter's own units.
        weight = torch.ones((), dtype=jacobian.dtype, device=jacobian.device)
        for row in footprint.to_filter.unbind(-2):
            entries = [entry.reshape(*entry.shape, *[1] * rank) for entry in row.unbind(-1)]
            u = sum(entry * distance for entry, distance in zip(entries, distances, strict=True))
            assert isinstance(u, Tensor)
            reached = (u > -radius) & (u <= radius)
            weight = weight * torch.where(reached, weigh(mode, torch.where(u > 0, u, -u), True), 0)
            inside = inside & reached

        # Step 3: divide by the weight of the whole box, whatever it reads.
        box = tuple(range(-rank, 0))
        total = weight.sum(box, keepdim=True)
        filled = torch.where(reads_fill, weight, 0.0).sum(box, keepdim=True) / total
        self.fill_weight = torch.where(reads, filled.reshape(reads.shape), 1.0)
        self._tap: Tap = Tap(*(field.flatten(-rank) for field in (pixel, weight / total, inside)))

    def __iter__(self) -> Iterator[Tap]:
        yield self._tap
