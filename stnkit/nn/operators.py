"""The resampling that transforms do inside themselves, as one module that a backend can replace."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stnkit import functional
from stnkit.functional._frames import frame_of


def per_axis(values: Sequence[float], like: Tensor) -> Tensor:
    """`values` as a tensor filled on the device: a copy from the host would break a CUDA graph."""
    return torch.stack([like.new_full((), value) for value in values])


def half_lengths(size: Sequence[int], align_corners: bool) -> list[float]:
    """The pixels in one normalized unit, in x, y, z order."""
    return [frame_of(length, align_corners).scale for length in reversed(size)]


class Operators(nn.Module):
    """Fields are (N, *size, D) like grids, and continue their edge values outwards."""

    def identity_grid(self, size: Sequence[int], like: Tensor, align_corners: bool) -> Tensor:
        theta = torch.eye(len(size), len(size) + 1, dtype=like.dtype, device=like.device)
        return functional.affine_grid(theta[None], size, align_corners)

    def read(self, field: Tensor, points: Tensor, align_corners: bool) -> Tensor:
        """Interpolate `field` linearly at (N, P, D) points. Either batch may be 1."""
        grid = points.reshape(points.shape[0], *[1] * (points.shape[2] - 1), *points.shape[1:])
        values = self._sample(field.movedim(-1, 1), grid, align_corners)
        return values.flatten(2).mT

    def _sample(self, image: Tensor, grid: Tensor, align_corners: bool) -> Tensor:
        return functional.grid_sample(image, grid, "bilinear", "border", align_corners)

    def resize(self, field: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        """Interpolate `field` linearly at the pixel centres of `size`."""
        if field.shape[1:-1] == tuple(size):
            return field
        return self._resize(field.movedim(-1, 1), size, align_corners).movedim(1, -1)

    def _resize(self, image: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        return functional.resize(image, size, antialias=False, align_corners=align_corners)

    def integrate(self, velocity: Tensor, steps: int, align_corners: bool) -> Tensor:
        """The displacement after unit time, by scaling and squaring."""
        # In pixels the field is its own grid, so a step is one kernel and one sum.
        pixels = per_axis(half_lengths(velocity.shape[1:-1], align_corners), velocity)
        field_px = (velocity * (pixels / 2**steps)).contiguous()
        for _ in range(steps):
            further = functional.grid_sample(
                field_px.movedim(-1, 1), field_px, padding_mode="border", coordinates="displacement"
            )
            field_px = field_px + further.movedim(1, -1)
        return field_px / pixels
