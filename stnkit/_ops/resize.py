"""The resize operator. It is linear, and its backward is itself on the transposed bands."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from stnkit._ops.batching import stacked
from stnkit._ops.library import FILTERS, kernel
from stnkit._ops.memory import is_channels_last, launch, new_image
from stnkit._ops.operator import Primitive, Tensors

_resize_bands_into = kernel("resize_bands_into")
resize_into = kernel("resize_into")

# Building the bands can take as long as a small resize, so those of recent sizes are kept.
_MOST_TABLES = 64
_LARGEST_TABLE_BYTES = 1 << 20
_tables: dict[Hashable, Tensor] = {}


def encode(mode: str, antialias: bool, align_corners: bool) -> Sequence[int]:
    """(filter, antialias, align_corners, transposed), as the kernels read it."""
    return (FILTERS[mode], 1 if antialias else 0, 1 if align_corners else 0, 0)


def transposed(options: Sequence[int]) -> Sequence[int]:
    return (*options[:3], 1 - options[3])


def table_key(device: torch.device, dtype: torch.dtype, *settings: Sequence[float]) -> Hashable:
    """What a table is kept under. `settings` are the two sizes, the steps and the options."""
    return (device, dtype, *map(tuple, settings))


def bands_for(
    target: Tensor, source: Tensor, steps: Sequence[float], options: Sequence[int], key: Hashable
) -> Tensor | None:
    """The table of a resize's bands. With a `key` of None, none is kept or reused."""
    if key is not None and source.is_cuda:
        # A graph outlives any cache, and another stream could run before the table is written.
        stream = torch._C._cuda_getCurrentRawStream(source.get_device())
        key = None if torch._C._cuda_isCurrentStreamCapturing() else (key, stream)
    table = _tables.get(key)
    if table is None:
        table = launch(_resize_bands_into, source, target, source, steps, options)
        if key is not None and table is not None and table.numel() <= _LARGEST_TABLE_BYTES:
            if len(_tables) >= _MOST_TABLES:
                _tables.clear()
            _tables[key] = table
    return table


class Resize(Primitive):
    """`steps` are input pixels per output pixel, x first; 0 stands for the ratio of the sizes."""

    name = "resize"
    signature = (
        "(Tensor source, SymInt[] size, float[] steps, int[] options, bool channels_last) -> Tensor"
    )
    tensor_count = 1

    def __init__(self) -> None:
        super().__init__()
        self.run_eagerly = self._run_with_kept_bands

    def allocate(
        self,
        source: Tensor,
        size: Sequence[int],
        steps: Sequence[float],
        options: Sequence[int],
        channels_last: bool,
    ) -> Tensor:
        return new_image(source, source.shape[0], size, channels_last)

    def run(
        self,
        source: Tensor,
        size: Sequence[int],
        steps: Sequence[float],
        options: Sequence[int],
        channels_last: bool,
        key: Hashable | None = None,
    ) -> Tensor:
        target = self.allocate(source, size, steps, options, channels_last)
        if target.numel() > 0:
            bands = bands_for(target, source, steps, options, key)
            launch(resize_into, source, target, source, steps, options, bands)
        return target

    def _run_with_kept_bands(self, source: Tensor, *settings: Any) -> Tensor:
        size, steps, options, channels_last = settings
        key = table_key(source.device, source.dtype, source.shape[2:], size, steps, options)
        return self.run(source, size, steps, options, channels_last, key)

    def save(self, source: Tensor, *settings: Any) -> tuple[Tensors, Sequence[Any]]:
        return (), (source.shape[2:], is_channels_last(source), *settings)

    def backward(self, upstream: Tensor, needed: Sequence[bool], *saved: Any) -> Tensors:
        source_size, source_channels_last, _, steps, options, _ = saved
        return (self(upstream, source_size, steps, transposed(options), source_channels_last),)

    def tangent(self, tangents: Tensors, *saved: Any) -> Tensor:
        tangent: Tensor = self(tangents[0], *saved[2:])
        return tangent

    def batch(
        self, count: int, axes: Sequence[int | None], source: Tensor, *settings: Any
    ) -> Tensor:
        source = stacked(source, axes[0], count)
        target: Tensor = self(source.flatten(0, 1), *settings)
        return target.unflatten(0, source.shape[:2])


resize = Resize()
