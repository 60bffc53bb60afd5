"""Checks and conversions that several functions share."""

import operator
from collections.abc import Sequence
from numbers import Real
from types import ModuleType
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from stnkit import _onnx, reference

SizeLike = SupportsIndex | Sequence[SupportsIndex] | Tensor
FillLike = float | Sequence[float] | Tensor

# A rank is found by comparing with these, which keeps it a plain int when sizes are symbolic.
RANKS = (2, 3, 1)
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_LABELS = (
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.uint64),
)
# A terabyte even at one byte a pixel, so refusing more rules out nothing that could run.
_MOST_PIXELS = 1 << 40
_CUDA_IS_NVIDIA = torch.version.hip is None


def substitute_for_kernels(tensor: Tensor) -> ModuleType | None:
    """The plain-torch implementation to run instead of the kernels, if they cannot serve."""
    if (torch.compiler.is_compiling() or torch._C._is_tracing()) and torch.onnx.is_in_onnx_export():
        return _onnx
    if tensor.is_cpu or (tensor.is_cuda and _CUDA_IS_NVIDIA) or tensor.is_meta:
        return None
    return reference


def require_tensor(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a Tensor, got {type(tensor).__name__}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense Tensor, got a sparse or nested one")


def require_float(name: str, tensor: Tensor) -> None:
    require_tensor(name, tensor)
    if tensor.dtype not in _FLOATS:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {tensor.dtype}")


def require_image(input: Tensor, mode: str) -> None:
    require_tensor("input", input)
    dtype = input.dtype
    if dtype in _FLOATS or dtype is torch.uint8:
        return
    if dtype not in _LABELS:
        raise TypeError(f"input must have a floating, integer or bool dtype, got {dtype}")
    if not mode.startswith("nearest"):
        raise TypeError(
            f"input of dtype {dtype} holds labels, which need a nearest mode, got mode={mode!r}"
        )


def require_same_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"{name} must be on the same device as {other_name} ({other.device}), "
            f"got {tensor.device}"
        )


def require_pixels(input: Tensor, rank: int) -> None:
    if 0 in input.shape[-rank:]:
        raise ValueError(f"input must have no empty spatial axis, got {tuple(input.shape)}")


def rank_of_theta(theta: Tensor, name: str = "theta") -> int:
    require_float(name, theta)
    shape = theta.shape
    for rank in RANKS:
        if len(shape) in (2, 3) and shape[-1] == rank + 1 and rank <= shape[-2] <= rank + 1:
            return rank
    raise ValueError(
        f"{name} must be (N, D, D+1) or (N, D+1, D+1) with D from 1 to 3, such as (N, 2, 3), "
        f"got {tuple(shape)}"
    )


def is_scalar(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return False
    if isinstance(value, (int, float)):
        return True
    return not isinstance(value, Sequence) and getattr(value, "ndim", 0) == 0


def whole_number(name: str, value: Any) -> Any:
    # Converting a symbolic integer would pin a compiled graph to one size.
    if isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool):
        return value
    fractional = isinstance(value, Tensor) and value.is_floating_point()
    if hasattr(value, "__index__") and is_scalar(value) and not (fractional or type(value) is bool):
        return operator.index(value)
    raise TypeError(f"{name} must be made of integers, got {value!r}")


def plain_size(size: Any, name: str = "size") -> int | tuple[int, ...]:
    """A size in any of its accepted forms, as an int or a tuple of them."""
    if is_scalar(size):
        length: int = whole_number(name, size)
        return length
    return tuple([n if type(n) is int else whole_number(name, n) for n in size])


def spatial_size(size: Any, rank: int, name: str = "size") -> tuple[int, ...]:
    """A checked length for each of `rank` axes. A single number serves them all."""
    lengths = plain_size(size, name)
    if not isinstance(lengths, tuple):
        lengths = (lengths,) * rank
    elif len(lengths) != rank:
        raise ValueError(f"{name} must have {rank} spatial lengths, got {lengths}")
    pixels = 1
    for length in lengths:
        if length < 1:
            raise ValueError(f"{name} must be positive on every axis, got {lengths}")
        pixels *= length
    if not torch.compiler.is_compiling() and pixels > _MOST_PIXELS:
        raise ValueError(f"{name} must come to at most 2^40 pixels, got {lengths}")
    return lengths


def fill_per_channel(fill: FillLike, input: Tensor, paddings: Sequence[str]) -> Tensor | None:
    """`fill` as the (C,) tensor that the kernels take, or None for zero."""
    if isinstance(fill, (float, int)) and fill == 0:
        return None
    if "constant" not in paddings and "cutoff" not in paddings:
        raise ValueError(
            f"fill is used only by padding_mode 'constant' and 'cutoff', got fill={fill!r} "
            f"with padding_mode={tuple(paddings)}"
        )
    channels = input.shape[1]
    keeps_dtype = input.dtype in _LABELS or input.dtype is torch.float64
    dtype = input.dtype if keeps_dtype else torch.float32
    if isinstance(fill, Tensor):
        if fill.is_complex() or (fill.is_floating_point() and input.dtype in _LABELS):
            raise TypeError(f"fill of dtype {fill.dtype} cannot fill an input of {input.dtype}")
        values = fill.to(input.device, dtype)
    else:
        # Filling on the device, unlike a copy from the host, neither waits nor breaks a capture.
        numbers: Any = [fill] if is_scalar(fill) else fill
        cells = [input.new_full((), _fill_value(n, dtype), dtype=dtype) for n in numbers]
        values = torch.stack(cells) if len(cells) > 1 else cells[0] if cells else input.new_empty(0)
    if values.dim() > 1 or values.numel() not in (1, channels):
        raise ValueError(
            f"fill must be one number, or one for each of {channels} channels, "
            f"got shape {tuple(values.shape)}"
        )
    return values.expand(channels)


def _fill_value(value: Any, dtype: torch.dtype) -> float:
    numeric = isinstance(value, (float, int, Real))
    if not numeric:
        raise TypeError(f"fill must be made of numbers, got {value!r}")
    if dtype.is_floating_point:
        return float(value)
    low, high = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not (low <= value <= high and value == int(value)):
        raise ValueError(f"fill must be a whole number that {dtype} holds, got {value!r}")
    return int(value)
