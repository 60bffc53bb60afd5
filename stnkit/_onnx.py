"""The operators as they are traced for ONNX export.

A call becomes ONNX's own GridSample or Resize where onnxruntime then gives the kernels' results.
Every other call becomes the gathers and arithmetic of `stnkit.reference`, which are standard too.
"""

import math
from collections.abc import Sequence
from importlib import metadata

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.torch_version import TorchVersion

from . import reference
from .reference.formats import working_dtype

# Normalized units. Beyond this no tap touches an axis of two pixels or more.
_FAR_OUTSIDE = 8.0
_REFLECTION_PERIOD = 4.0

# Antialiased Resize needs attributes that torch's exporter is known to set from this version on.
_ONNXSCRIPT_WITH_ANTIALIAS = "0.7.2"


def _require_export_tracer() -> None:
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
        raise NotImplementedError(
            "stnkit exports to ONNX through torch.export only: call torch.onnx.export with "
            "dynamo=True, got dynamo=False"
        )


def _is_float32_work(image: Tensor, *others: Tensor) -> bool:
    return image.is_floating_point() and working_dtype(image, *others) == torch.float32


def _native_padding(
    input: Tensor, coordinates: Tensor, mode: str, padding_mode: str | Sequence[str]
) -> str | None:
    """The one padding with which GridSample can serve this call, if it can."""
    padding, *others = [padding_mode] if isinstance(padding_mode, str) else padding_mode
    serves = (
        _is_float32_work(input, coordinates)
        and (input.dim() == 4 or (input.dim() == 5 and mode != "bicubic"))
        and all(length > 1 for length in input.shape[2:])
        and all(other == padding for other in others)
        and padding in ("zeros", "border", "reflection")
        # onnxruntime rounds before it reflects, and so breaks ties the other way.
        and (mode, padding) != ("nearest", "reflection")
    )
    return padding if serves else None


def _native_sample(
    input: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool
) -> Tensor:
    """GridSample, shielded from the coordinates on which ONNX leaves it undefined."""
    grid = grid.float()
    if padding == "reflection":
        undefined = ~grid.isfinite()
        near = torch.fmod(grid, _REFLECTION_PERIOD)
    else:
        undefined = grid.isnan()
        near = grid.clamp(-_FAR_OUTSIDE, _FAR_OUTSIDE)
    near = torch.where(undefined, 0.0, near)

    image = input.float()
    if image.shape[0] == 1:
        image = image.expand(grid.shape[0], *image.shape[1:])
    elif grid.shape[0] == 1:
        near = near.expand(image.shape[0], *grid.shape[1:])
    output = F.grid_sample(image, near, mode, padding, align_corners)
    return torch.where(undefined.any(-1).unsqueeze(1), math.nan, output).to(input.dtype)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """`stnkit.functional.affine_grid` in standard operators."""
    _require_export_tracer()
    return reference.affine_grid(theta, size, align_corners)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    index: Tensor | None = None,
    fill: float | Tensor = 0.0,
    coordinates: str = "normalized",
    antialias: bool = False,
) -> Tensor:
    """`stnkit.functional.grid_sample` in standard operators."""
    _require_export_tracer()
    padding = None if antialias else _native_padding(input, grid, mode, padding_mode)
    if padding and index is None and coordinates == "normalized" and grid.dim() == input.dim():
        return _native_sample(input, grid, mode, padding, align_corners)
    return reference.grid_sample(
        input,
        grid,
        mode,
        padding_mode,
        align_corners,
        index=index,
        fill=fill,
        coordinates=coordinates,
        antialias=antialias,
    )


def warp(
    input: Tensor,
    theta: Tensor,
    size: Sequence[int] | None = None,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    index: Tensor | None = None,
    fill: float | Tensor = 0.0,
    antialias: bool = False,
) -> Tensor:
    """`stnkit.functional.warp` in standard operators."""
    _require_export_tracer()
    padding = None if antialias else _native_padding(input, theta, mode, padding_mode)
    if padding and index is None:
        grid = affine_grid(theta, input.shape[2:] if size is None else size, align_corners)
        return _native_sample(input, grid, mode, padding, align_corners)
    return reference.warp(
        input,
        theta,
        size,
        mode,
        padding_mode,
        align_corners,
        index=index,
        fill=fill,
        antialias=antialias,
    )


def splat(
    values: Tensor,
    grid: Tensor,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    index: Tensor | None = None,
    batch_size: int | None = None,
    coordinates: str = "normalized",
) -> Tensor:
    """`stnkit.functional.splat` in standard operators."""
    _require_export_tracer()
    return reference.splat(
        values,
        grid,
        size,
        mode,
        padding_mode,
        align_corners,
        index=index,
        batch_size=batch_size,
        coordinates=coordinates,
    )


def _native_resize_mode(
    input: Tensor, rank: int, mode: str, antialias: bool, align_corners: bool
) -> str | None:
    """torch's name for this resize, if ONNX's Resize can serve it."""
    if not _is_float32_work(input) or input.dim() != rank + 2:
        return None
    if antialias:
        version = TorchVersion(metadata.version("onnxscript"))
        # With align_corners, onnxruntime centres the window elsewhere.
        if rank != 2 or align_corners or version < _ONNXSCRIPT_WITH_ANTIALIAS:
            return None
    if mode == "bilinear":
        return {2: "bilinear", 3: "trilinear"}.get(rank)
    return mode if (mode, rank) == ("bicubic", 2) else None


def resize(
    input: Tensor,
    size: Sequence[int] | None = None,
    mode: str = "bilinear",
    *,
    scale_factor: Sequence[float] | None = None,
    antialias: bool = True,
    align_corners: bool = False,
) -> Tensor:
    """`stnkit.functional.resize` in standard operators."""
    _require_export_tracer()
    factors = scale_factor or ()
    rank = len(size or factors)
    native_mode = _native_resize_mode(input, rank, mode, antialias, align_corners)
    # ONNX holds factors in float32, where others may give another length or step than ours.
    if native_mode and all(float(factor).is_integer() for factor in factors):
        size = size or [n * int(factor) for n, factor in zip(input.shape[2:], factors, strict=True)]
        output: Tensor = F.interpolate(
            input.float(), size, mode=native_mode, align_corners=align_corners, antialias=antialias
        )
        return output.to(input.dtype)
    return reference.resize(
        input,
        size,
        mode,
        scale_factor=scale_factor,
        antialias=antialias,
        align_corners=align_corners,
    )
