"""Allocation for the kernels. It happens here so that running out raises torch's own error."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def backed(result: Tensor) -> Tensor:
    """`result`, unless it cannot be held.

    A system that overcommits grants any size, and kills the process once that is written to.
    """
    if result.nbytes > _MEMORY_BYTES and result.is_cpu:
        raise torch.OutOfMemoryError(
            f"size must give a result that fits in memory ({_MEMORY_BYTES / 2**30:.0f} GiB), "
            f"got {tuple(result.shape)} of {result.dtype} ({result.nbytes / 2**30:.0f} GiB)"
        )
    return result


def is_channels_last(image: Tensor) -> bool:
    strides = image.stride()
    return bool(strides[1] == 1 and strides[-1] > 1)


def in_layout(image: Tensor, channels_last: bool) -> Tensor:
    """`image`, copied only if results made from it would not have this layout."""
    if is_channels_last(image) == channels_last:
        return image
    return image.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else image.contiguous()


def new_image(like: Tensor, batch: int, size: Sequence[int], channels_last: bool) -> Tensor:
    """An uninitialised image with the channels, dtype and device of `like`."""
    if not channels_last:
        return like.new_empty(batch, like.shape[1], *size)
    shape = (batch, like.shape[1], *size)
    order = (0, *range(2, len(shape)), 1)
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def launch(kernel: Callable[..., int], like: Tensor, *arguments: Any) -> Tensor | None:
    """Run a kernel whose last argument is scratch, and return the scratch if it asked for any."""
    needed = kernel(*arguments, None)
    if not needed:
        return None
    scratch = backed(like.new_empty(needed, dtype=torch.uint8))
    kernel(*arguments, scratch)
    return scratch
