"""Grey test images (1, 1, H, W) from 0 to 1, and maps onto them that are given in pixels."""

import math
from collections.abc import Callable

import torch
from sklearn.datasets import load_sample_image
from torch import Tensor


def _pixels(side: int) -> tuple[Tensor, ...]:
    return torch.meshgrid(*[torch.arange(side) - (side - 1) / 2] * 2, indexing="xy")


def zone_plate() -> Tensor:
    """Its frequency grows from the centre, to 0.4 cycles a pixel at the sides."""
    x, y = _pixels(256)
    return (0.5 + 0.5 * torch.cos(math.pi * (x * x + y * y) / 320))[None, None]


def stripes() -> Tensor:
    """Hard stripes of period 14 pixels, crossed by ones of period 6."""
    x, y = _pixels(1024)
    return (0.6 * (x % 14 < 7) + 0.4 * (y % 6 < 3))[None, None]


def photograph() -> Tensor:
    """By danielbuechele (CC BY 2.0), as bundled with scikit-learn. Cut to suit a pyramid."""
    return torch.tensor(load_sample_image("china.jpg")[:416]).float().mean(2)[None, None] / 255


IMAGES: dict[str, Callable[[], Tensor]] = {
    "zone plate": zone_plate,
    "stripes": stripes,
    "photograph": photograph,
}


def theta_for(
    image: Tensor, side: int, shrink: Tensor, radians: Tensor, shift_px: Tensor
) -> Tensor:
    """(N, 2, 3) for a square output, from a `shrink` and a `shift_px` (N, 2) and angles (N,)."""
    cos, sin = radians.cos(), radians.sin()
    turn = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    matrix_px = torch.cat([turn * shrink.unsqueeze(1) * side / 2, shift_px.unsqueeze(2)], 2)
    return torch.stack([matrix_px[:, 0] / image.shape[3], matrix_px[:, 1] / image.shape[2]], 1) * 2
