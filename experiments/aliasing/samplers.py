"""The contenders, and the supersampled truth. Each takes (image, theta, size, padding)."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from stnkit.functional import warp

Sampler = Callable[[Tensor, Tensor, Sequence[int], str], Tensor]

_LEVELS = 4  # 16x, as far as stnkit's footprints are exact

# Each is a radius and a profile, in output pixels.
FILTERS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "tent": (1.0, lambda x: 1 - x.abs()),
    "gaussian": (1.5, lambda x: torch.exp(-2 * x.square())),
    "box": (0.5, torch.ones_like),
}


def _grid(theta: Tensor, size: Sequence[int]) -> Tensor:
    shape = [len(theta), 1, *size]
    grid = F.affine_grid(theta[:, :2], shape, align_corners=False)
    if theta.shape[1] == 2:
        return grid
    return grid / F.affine_grid(theta[:, [2, 2]], shape, align_corners=False)


def _read(image: Tensor, grid: Tensor, padding: str) -> Tensor:
    return F.grid_sample(image.expand(len(grid), -1, -1, -1), grid, "bilinear", padding, False)


def mipmap(
    image: Tensor, theta: Tensor, size: Sequence[int], padding: str, skips: bool = False
) -> Tensor:
    """Trilinear mipmapping in plain torch, with OpenGL's level: that of the longer step.

    With `skips` it waits for the device to learn which levels are needed, and reads only those.
    """
    grid = _grid(theta, size)
    steps = torch.gradient(grid, dim=(1, 2))
    height, width = image.shape[2:]
    squares = [(s[..., 0] * width / 2).square() + (s[..., 1] * height / 2).square() for s in steps]
    level = torch.maximum(*squares).clamp(1, 4**_LEVELS).log2().unsqueeze(1) / 2
    lowest, highest = (float(end) for end in level.detach().aminmax()) if skips else (0, _LEVELS)
    parts = []
    for number in range(math.ceil(highest) + 1):
        image = F.avg_pool2d(image, 2) if number else image
        if number >= math.floor(lowest):
            parts.append((1 - (level - number).abs()).relu() * _read(image, grid, padding))
    return sum(parts[1:], parts[0])


def _stnkit(
    image: Tensor, theta: Tensor, size: Sequence[int], padding: str, antialias: bool
) -> Tensor:
    return warp(image, theta, size, padding_mode=padding, antialias=antialias)


SAMPLERS: dict[str, Sampler] = {
    "plain": partial(_stnkit, antialias=False),
    "mipmap": mipmap,
    "stnkit": partial(_stnkit, antialias=True),
}


def supersampled(
    image: Tensor, theta: Tensor, side: int, padding: str, samples: int, filters: Sequence[str]
) -> list[Tensor]:
    """Takes `samples` a pixel along each axis of a square output, then applies each filter."""
    fine = (side + 2) * samples
    wider = theta * theta.new_tensor([1 + 2 / side, 1 + 2 / side, 1])
    dense = _read(image, _grid(wider, (fine, fine)), padding)
    places = (torch.arange(fine).to(image) + 0.5) / samples - 1.5
    distance = places - torch.arange(side).to(image).unsqueeze(1)
    results = []
    for radius, profile in (FILTERS[name] for name in filters):
        weights = torch.where(distance.abs() < radius, profile(distance), 0)
        weights = weights / weights.sum(1, keepdim=True)
        results.append(weights @ dense @ weights.T)
    return results
