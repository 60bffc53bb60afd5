"""OpenCV at its best: forward only, channels last, into an output that already exists."""

from functools import partial
from importlib import import_module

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


def trial(workload: Workload, data: Data, pass_name: str) -> Trial:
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
    source, output = channels_last_buffers(data, workload.output)
    images = list(zip(source.numpy(), output.numpy(), strict=True))
    width_height = workload.output[::-1]

    if workload.op == "warp":
        matrices = functional.theta_to_pixels(
            data.coordinates, workload.image_size, workload.output, workload.align_corners
        )
        calls = [
            partial(cv2.warpAffine, image, matrix[:2], width_height, into, filter, border)
            for (image, into), matrix in zip(images, matrices.numpy(), strict=True)
        ]
    elif workload.op == "sample":
        lengths = torch.tensor(workload.image_size[::-1])
        maps_px = (data.coordinates * (lengths - int(workload.align_corners)) + lengths - 1) / 2
        calls = [
            partial(cv2.remap, image, map_px, None, filter, into, border)
            for (image, into), map_px in zip(images, maps_px.numpy(), strict=True)
        ]
    else:
        calls = [
            partial(cv2.resize, image, width_height, into, interpolation=filter)
            for image, into in images
        ]
    return Trial(lambda: [call() for call in calls], lambda _: {"output": output.movedim(-1, 1)})
