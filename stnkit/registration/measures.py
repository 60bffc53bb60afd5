"""How well two images agree, and how regular the map between them is. Each gives (N,) values."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stnkit._precision import at_least_float32

# For images from 0 to 1, a deviation of one grey level in 300: below it a window counts as flat.
_FLAT_VARIANCE = 1e-5
DEFAULT_WINDOW = 9


def mean_squared_error(first: Tensor, second: Tensor) -> Tensor:
    return (at_least_float32(first) - at_least_float32(second)).square().flatten(1).mean(1)


def local_correlation(first: Tensor, second: Tensor, window: int) -> Tensor:
    """The squared correlation within each window of an odd side, averaged over all pixels.

    Brightness and contrast may differ between the images, and from place to place. A flat window
    counts as 0, so an empty background keeps even a perfect match below 1.
    """
    first, second = at_least_float32(first), at_least_float32(second)
    inside = _Box.apply(torch.ones_like(second[:1, :1]), window)
    # Apart, so that no gradient is computed for the terms of a constant `second`.
    mean, square, product = _box_means([first, first * first, first * second], window, inside)
    other_mean, other_square = _box_means([second, second * second], window, inside)
    covariance = product - mean * other_mean
    variance = (square - mean * mean).clamp_min(0) + _FLAT_VARIANCE
    other_variance = (other_square - other_mean * other_mean).clamp_min(0) + _FLAT_VARIANCE
    return (covariance.square() / (variance * other_variance)).flatten(1).mean(1)


def _box_means(images: list[Tensor], window: int, inside: Tensor) -> tuple[Tensor, ...]:
    means: Tensor = _Box.apply(torch.cat(images, 1), window) / inside
    return means.chunk(len(images), 1)


class _Box(torch.autograd.Function):
    """The mean over each window, with zeros outside the image.

    It is its own transpose. Pooling's backward is slower and, on CUDA, not repeatable.
    """

    @staticmethod
    def forward(context: Any, images: Tensor, window: int) -> Tensor:
        context.window, rank = window, images.ndim - 2
        pool = F.avg_pool2d if rank == 2 else F.avg_pool3d
        images = images.contiguous()
        for axis, length in enumerate(images.shape[2:]):
            reach = [min(window, length - 1) // 2 * (other == axis) for other in range(rank)]
            images = pool(images, [2 * r + 1 for r in reach], 1, reach)
        return images

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _Box.apply(upstream, context.window), None


def similarities(pairs: Tensor, warped: Tensor, window: int) -> dict[str, Tensor]:
    """Return (N,) values by name, for the moving images as they came and as `warped`."""
    moving, fixed = pairs.chunk(2, 1)
    return {
        "mse_before": mean_squared_error(moving, fixed),
        "mse": mean_squared_error(warped, fixed),
        "correlation_before": local_correlation(moving, fixed, window),
        "correlation": local_correlation(warped, fixed, window),
    }


def roughness(field: Tensor, extents: Tensor) -> Tensor:
    """The mean squared derivative of a displacement, in millimetres per millimetre.

    Args:
        field: (N, *size, D), in normalized units.
        extents: (N, D), the field of view along x, y, z, in any one unit of length.
    """
    rank = field.shape[-1]
    total = field.new_zeros(())
    for axis in range(rank):
        steps = field.diff(dim=rank - axis).square().flatten(1, -2).mean(1)
        stretch = extents / extents[:, axis, None] * (field.shape[rank - axis] / 2)
        total = total + (steps * stretch.square()).mean(1)
    return total / rank


def dice(found: Tensor, wanted: Tensor) -> Tensor:
    """The mean overlap of the labels in `wanted`, other than 0. NaN if there are none."""
    return torch.stack([_dice(*pair) for pair in zip(found, wanted, strict=True)])


def _dice(found: Tensor, wanted: Tensor) -> Tensor:
    # Labels come in long runs, and sorting those is far quicker than sorting every voxel.
    runs = [
        labels.flatten().long().unique_consecutive(return_counts=True)
        for labels in (found, wanted, torch.where(found == wanted, wanted, 0))
    ]
    names = torch.cat([values for values, _ in runs]).unique()
    in_found, in_wanted, in_both = (
        torch.zeros_like(names).index_add_(0, torch.searchsorted(names, values), lengths)
        for values, lengths in runs
    )
    scores = 2 * in_both / (in_found + in_wanted)
    return torch.where((names != 0) & (in_wanted > 0), scores, math.nan).nanmean()
