"""OpenCV: forward only, on images that are already channels last, with maps already in pixels."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from stnkit import functional

from .data import Data
from .trial import Trial, Unsupported, channels_last_buffers, require_plain_forward
from .workload import Workload

_FILTERS = {"nearest": "INTER_NEAREST", "bilinear": "INTER_LINEAR", "bicubic": "INTER_CUBIC"}
_BORDERS = {
    "zeros": "BORDER_CONSTANT",
    "border": "BORDER_REPLICATE",
    "reflection": "BORDER_REFLECT",
    "circular": "BORDER_WRAP",
}


def trial(workload: Workload, data: Data, pass_name: str, reuses_output: bool = False) -> Trial:
    """Like the others, it makes a fresh batch in each call, unless it `reuses_output`."""
    most_channels = 4 if workload.mode == "bicubic" else 128
    require_plain_forward(data, pass_name, range(1, most_channels + 1))
    if not data.image.is_cpu or workload.rank != 2 or workload.op == "splat":
        raise Unsupported("only images on the CPU")
    if workload.mode not in _FILTERS or workload.padding not in _BORDERS:
        raise Unsupported("no such filter or padding")
    if workload.op == "resize" and (workload.antialias or workload.align_corners):
        raise Unsupported("no antialiasing or align_corners")

    cv2 = import_module("cv2")
    cv2.setNumThreads(torch.get_num_threads())
    filter = getattr(cv2, _FILTERS[workload.mode])
    about_centres = workload.padding == "reflection" and workload.align_corners
    border = getattr(cv2, "BORDER_REFLECT_101" if about_centres else _BORDERS[workload.padding])
    images, existing = (tensor.numpy() for tensor in channels_last_buffers(data, workload.output))
    width_height = workload.output[::-1]

    if workload.op == "warp":
        matrices = functional.theta_to_pixels(
            data.coordinates, workload.image_size, workload.output, workload.align_corners
        )
        calls = [
            partial(
                cv2.warpAffine, image, matrix[:2], width_height, flags=filter, borderMode=border
            )
            for image, matrix in zip(images, matrices.numpy(), strict=True)
        ]
    elif workload.op == "sample":
        lengths = torch.tensor(workload.image_size[::-1])
        maps_px = (data.coordinates * (lengths - int(workload.align_corners)) + lengths - 1) / 2
        calls = [
            partial(cv2.remap, image, map_px, None, filter, borderMode=border)
            for image, map_px in zip(images, maps_px.numpy(), strict=True)
        ]
    else:
        calls = [partial(cv2.resize, image, width_height, interpolation=filter) for image in images]

    def run() -> Any:
        # NumPy asks for huge pages, as stnkit does, so both pay the same for fresh memory.
        output = existing if reuses_output else np.empty_like(existing)
        for call, into in zip(calls, output, strict=True):
            call(dst=into)
        return output

    return Trial(run, lambda output: {"output": torch.from_numpy(output).movedim(-1, 1)})
