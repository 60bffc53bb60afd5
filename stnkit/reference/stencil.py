"""Over all axes: the pixels that each point reads, and how much of it reads the fill."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .coordinates import Coordinate
from .taps import Tap, axis_taps, is_undefined


def classify_points(points: Sequence[Coordinate], paddings: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Where a point is undefined, and where it is neither that nor cut off."""
    undefined = cut_off = torch.zeros_like(points[0].beyond_frame)
    for point, padding in zip(points, paddings, strict=True):
        undefined = undefined | is_undefined(point.position_px, padding)
        if padding == "cutoff":
            cut_off = cut_off | point.beyond_frame
    return undefined, ~(undefined | cut_off)


class Stencil:
    """The product of the axes' taps. Every tensor in it is (N, *points)."""

    def __init__(
        self,
        points: Sequence[Coordinate],
        size: Sequence[int],
        mode: str,
        padding_mode: str | Sequence[str],
        align_corners: bool,
    ) -> None:
        paddings = [padding_mode] * len(size) if isinstance(padding_mode, str) else padding_mode
        self._lengths = list(reversed(size))

        # Step 1: find the points that read no pixel at all.
        self.undefined, self._reads = classify_points(points, paddings)

        # Step 2: take taps along each axis. Those points stand at 0, cut off from their gradient.
        self._axes = [
            axis_taps(torch.where(self._reads, point.position_px, 0.0), n, mode, pad, align_corners)
            for point, n, pad in zip(points, self._lengths, paddings, strict=True)
        ]

        # Step 3: a tap reads the fill unless it is inside on every constant axis.
        share_inside = self._reads.to(points[0].position_px.dtype)
        for taps, padding in zip(self._axes, paddings, strict=True):
            if padding == "constant":
                outside = sum(torch.where(tap.inside, 0.0, tap.weight) for tap in taps)
                share_inside = share_inside * (1 - outside)
        self.fill_weight: Tensor = 1 - share_inside

    def __iter__(self) -> Iterator[Tap]:
        """Each combination of one tap per axis; its `pixel` counts through a whole image."""
        for first, *others in itertools.product(*self._axes):
            pixel, weight, inside = first.pixel, first.weight, first.inside & self._reads
            stride = 1
            for tap, previous_length in zip(others, self._lengths, strict=False):
                stride *= previous_length
                pixel = pixel + tap.pixel * stride
                weight = weight * tap.weight
                inside = inside & tap.inside
            yield Tap(pixel, weight, inside)
