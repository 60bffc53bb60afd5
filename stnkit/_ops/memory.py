"""Allocation for the kernels. It happens here so that running out raises torch's own error."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import _C, Tensor

Maker = Callable[[], Tensor]
Launcher = Callable[..., None]


def _usable_bytes(container_limit: Path = Path("/sys/fs/cgroup/memory.max")) -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # no container, or "max"
        return min(int(container_limit.read_bytes()), installed)
    return installed


_MEMORY_BYTES = _usable_bytes()

# The allocators of torch's compiler. They skip the dispatcher, and with it the fill of
# deterministic mode, which is wasted on memory that a kernel writes in full.
_compiler: Any = _C._dynamo.guards


def _outermost_first(axes: int, channels_last: bool) -> tuple[int, ...]:
    return (0, *range(2, axes), 1) if channels_last else tuple(range(axes))


@lru_cache(maxsize=256)
def _strides(shape: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    strides, step = list(shape), 1
    for axis in reversed(_outermost_first(len(shape), channels_last)):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def _on_gpu(number: int, *layout: Any) -> Tensor:
    tensor: Tensor
    if _C._cuda_getDevice() == number:
        tensor = _compiler._empty_strided_cuda(*layout)
        return tensor
    with torch.cuda.device(number):
        return _on_gpu(number, *layout)


def maker(
    device: torch.device, dtype: torch.dtype, shape: tuple[int, ...], channels_last: bool = False
) -> Maker:
    """A function that gives uninitialised tensors, on the CPU or a GPU."""
    layout = (shape, _strides(shape, channels_last), dtype)
    if device.type == "cuda":
        return partial(_on_gpu, device.index, *layout)
    # A system that overcommits grants any size, and kills the process once that is written to.
    if (needed := math.prod(shape) * dtype.itemsize) > _MEMORY_BYTES:
        raise torch.OutOfMemoryError(
            f"size must give a result that fits in memory ({_MEMORY_BYTES / 2**30:.0f} GiB), "
            f"got {shape} of {dtype} ({needed / 2**30:.0f} GiB)"
        )
    return partial(_compiler._empty_strided_cpu, *layout)


def new_tensor(like: Tensor, shape: Sequence[int], channels_last: bool = False) -> Tensor:
    """An uninitialised tensor with the dtype and device of `like`, which may be a fake one."""
    if isinstance(like, torch._subclasses.FakeTensor) or like.is_meta:
        order = _outermost_first(len(shape), channels_last)
        return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)
    return maker(like.device, like.dtype, tuple(shape), channels_last)()


def new_image(like: Tensor, batch: int, size: Sequence[int], channels_last: bool) -> Tensor:
    """An uninitialised image with the channels, dtype and device of `like`."""
    return new_tensor(like, (batch, like.shape[1], *size), channels_last)


def is_channels_last(image: Tensor) -> bool:
    strides = image.stride()
    return bool(strides[1] == 1 and strides[-1] > 1)


def in_layout(image: Tensor, channels_last: bool) -> Tensor:
    """`image`, copied only if results made from it would not have this layout."""
    if is_channels_last(image) == channels_last:
        return image
    return image.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else image.contiguous()


def launch(kernel: Callable[..., int], like: Tensor, *arguments: Any) -> Tensor | None:
    """Run a kernel whose last argument is scratch, and return the scratch if it asked for any."""
    needed = kernel(*arguments, None)
    if not needed:
        return None
    scratch = maker(like.device, torch.uint8, (needed,))()
    kernel(*arguments, scratch)
    return scratch


def launcher(kernel: Callable[..., int], device: torch.device) -> Launcher:
    """`launch` for a run of like calls. It offers the scratch that the last one asked for."""
    new_scratch: Maker | None = None

    def run(*arguments: Any) -> None:
        nonlocal new_scratch
        while needed := kernel(*arguments, new_scratch and new_scratch()):
            new_scratch = maker(device, torch.uint8, (needed,))

    return run
