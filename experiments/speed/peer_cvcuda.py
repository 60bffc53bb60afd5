"""CV-CUDA at its best: forward only, channels last, into an output that already exists."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stnkit import functional

from .data import Data
from .trial import Trial, Unsupported, channels_last_buffers, require_plain_forward
from .workload import Workload

_FILTERS = {"nearest": "NEAREST", "bilinear": "LINEAR", "bicubic": "CUBIC", "lanczos": "LANCZOS"}
_BORDERS = {"zeros": "CONSTANT", "border": "REPLICATE", "reflection": "REFLECT", "circular": "WRAP"}
_FORMATS = {
    torch.float32: {1: "F32", 3: "RGBf32", 4: "RGBAf32"},
    torch.uint8: {1: "U8", 3: "RGB8", 4: "RGBA8"},
}


def _ready(tensor: Tensor) -> SimpleNamespace:
    """Offer a tensor as already synchronised; otherwise CV-CUDA waits for the whole device."""
    interface = {**tensor.__cuda_array_interface__, "version": 3, "stream": -1}
    return SimpleNamespace(owner=tensor, __cuda_array_interface__=interface)


def _border(cvcuda: Any, workload: Workload, channels: int) -> Any:
    if workload.rank != 2 or channels == 2 or workload.padding not in _BORDERS:
        raise Unsupported("only images of 1, 3 or 4 channels, and no such padding")
    about_centres = workload.padding == "reflection" and workload.align_corners
    return getattr(cvcuda.Border, "REFLECT101" if about_centres else _BORDERS[workload.padding])


def _warp(
    cvcuda: Any, workload: Workload, theta: Tensor, source: Tensor, output: Tensor, filter: Any
) -> Callable[..., Any]:
    border = _border(cvcuda, workload, source.shape[-1])
    matrices = functional.theta_to_pixels(
        theta, workload.image_size, workload.output, workload.align_corners
    )
    # Only batches of separate images take a matrix each.
    layout = getattr(cvcuda.Format, _FORMATS[source.dtype][source.shape[-1]])
    return partial(
        cvcuda.warp_affine_into,
        cvcuda.as_images([_ready(image) for image in output], layout),
        cvcuda.as_images([_ready(image) for image in source], layout),
        cvcuda.as_tensor(_ready(matrices[:, :2].reshape(-1, 6).float().contiguous()), "NC"),
        int(filter),
        border_mode=border,
        border_value=np.zeros(4, np.float32),
    )


def _remap(
    cvcuda: Any, workload: Workload, grid: Tensor, source: Tensor, output: Tensor, filter: Any
) -> Callable[..., Any]:
    border = _border(cvcuda, workload, source.shape[-1])
    if workload.align_corners:
        grid = grid * grid.new_tensor([1 - 1 / n for n in reversed(workload.image_size)])
    return partial(
        cvcuda.remap_into,
        *(cvcuda.as_tensor(_ready(t), "NHWC") for t in (output, source, grid.contiguous())),
        src_interp=filter,
        map_interp=cvcuda.Interp.NEAREST,
        map_type=cvcuda.Remap.ABSOLUTE_NORMALIZED,
        align_corners=False,
        border=border,
        border_value=np.zeros(4, np.float32),
    )


def _resize(
    cvcuda: Any, workload: Workload, _: Tensor, source: Tensor, output: Tensor, filter: Any
) -> Callable[..., Any]:
    if workload.rank == 1 or workload.align_corners:
        raise Unsupported("only images and volumes, without align_corners")
    layout = "NHWC" if workload.rank == 2 else "NDHWC"
    return partial(
        cvcuda.hq_resize_into,
        *(cvcuda.as_tensor(_ready(tensor), layout) for tensor in (output, source)),
        antialias=workload.antialias,
        interpolation=filter,
    )


def _pillow_resize(
    cvcuda: Any, workload: Workload, _: Tensor, source: Tensor, output: Tensor, filter: Any
) -> Callable[..., Any]:
    layout = _FORMATS.get(source.dtype, {}).get(source.shape[-1])
    if workload.rank != 2 or not workload.antialias or layout is None:
        raise Unsupported("only antialiased images of 1, 3 or 4 channels")
    return partial(
        cvcuda.pillowresize_into,
        *(cvcuda.as_tensor(_ready(tensor), "NHWC") for tensor in (output, source)),
        getattr(cvcuda.Format, layout),
        filter,
    )


def trial(workload: Workload, data: Data, pass_name: str, like_pillow: bool = False) -> Trial:
    require_plain_forward(data, pass_name, None if workload.op == "resize" else range(1, 5))
    builders = {"warp": _warp, "sample": _remap, "resize": _resize}
    if like_pillow:
        builders = {"resize": _pillow_resize}
    if not data.image.is_cuda or workload.op not in builders or workload.mode not in _FILTERS:
        raise Unsupported("no such operator or filter on this device")
    cvcuda = import_module("cvcuda")
    source, output = channels_last_buffers(data, workload.output)
    filter = getattr(cvcuda.Interp, _FILTERS[workload.mode])
    call = builders[workload.op](cvcuda, workload, data.coordinates, source, output, filter)
    stream = cvcuda.as_stream(torch.cuda.current_stream().cuda_stream)
    torch.cuda.synchronize()
    return Trial(partial(call, stream=stream), lambda _: {"output": output.movedim(-1, 1)})
