"""Random placements of an image on a canvas."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from stnkit._settings import check_counts, check_number
from stnkit.functional import warp


class Distortion(Protocol):
    """Drawing is apart from applying, so that it can be done in bulk, alike for every device."""

    canvas_size: tuple[int, ...]

    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        """Return the parameters of `count` random distortions, one per row, on the CPU."""

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        """Return each image on its canvas."""


class RotateTranslateScale:
    """Rotates and scales an image about its centre, and shifts it from the canvas's centre.

    Every amount is uniform in its range. The defaults are the RTS data of Jaderberg et al. (2015).

    Args:
        canvas_size: (H, W) of the result.
        max_degrees: The largest rotation, either way.
        min_scale: The smallest magnification; 1 keeps the image's size in pixels.
        max_scale: The largest magnification.
        max_shift_px: The largest shift along each axis, either way.
    """

    def __init__(
        self,
        canvas_size: Sequence[int] = (42, 42),
        max_degrees: float = 45,
        min_scale: float = 0.7,
        max_scale: float = 1.2,
        max_shift_px: float = 7,
    ) -> None:
        self.canvas_size = check_counts("canvas_size", canvas_size, 2)
        self.max_degrees = check_number("max_degrees", max_degrees, 0, 180)
        self.min_scale = check_number("min_scale", min_scale, 0.01)
        self.max_scale = check_number("max_scale", max_scale, self.min_scale)
        self.max_shift_px = check_number("max_shift_px", max_shift_px)

    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        """Return (count, 2, 3) matrices from the canvas to the image, as `warp` takes them."""
        uniform = torch.rand(count, 4, generator=generator)
        angle = (2 * uniform[:, 0] - 1) * math.radians(self.max_degrees)
        scale = self.min_scale + uniform[:, 1] * (self.max_scale - self.min_scale)
        shift_px = (2 * uniform[:, 2:] - 1) * self.max_shift_px

        cos, sin = angle.cos() / scale, angle.sin() / scale
        linear_px = torch.stack([cos, sin, -sin, cos], dim=1).view(count, 2, 2)
        offset_px = -(linear_px * shift_px.unsqueeze(1)).sum(2, keepdim=True)
        canvas_radius_px = torch.tensor(self.canvas_size).flip(0) / 2
        image_radius_px = torch.tensor(image_size).flip(0) / 2
        return torch.cat([linear_px * canvas_radius_px, offset_px], 2) / image_radius_px[:, None]

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        return warp(images, parameters, self.canvas_size)
