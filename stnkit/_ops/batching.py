"""What the operators' `vmap` rules share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def stacked(tensor: Tensor, axis: int | None, count: int) -> Tensor:
    """A tensor under vmap, with the mapped axis first whether it had one or not."""
    return tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def index_over_stack(
    index: Tensor | None, axis: int | None, points: Tensor, images: int, stride: int
) -> Tensor:
    """The index of all vmap's calls at once, where call i's images begin at i * stride."""
    count, items = points.shape[:2]
    if index is None:
        index = torch.arange(items, device=points.device).clamp(max=images - 1)
    index = stacked(index, axis, count)
    starts = torch.arange(count, device=points.device).unsqueeze(1) * stride
    # An index that is out of range must stay so, rather than reach another call's images.
    return torch.where((index >= 0) & (index < images), index + starts, -1).flatten()


def one_by_one(
    operator: Callable[..., Tensor],
    count: int,
    axes: Sequence[int | None],
    tensors: Sequence[Tensor | None],
    *settings: Any,
) -> Tensor:
    """Each of vmap's calls by itself. A kernel takes only one fill for its whole batch."""
    stacks = [
        [None] * count if tensor is None else stacked(tensor, axis, count).unbind()
        for tensor, axis in zip(tensors, axes, strict=False)
    ]
    return torch.stack([operator(*call, *settings) for call in zip(*stacks, strict=True)])
