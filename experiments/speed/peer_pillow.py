"""Pillow's antialiased resize, on images already in its own format, spread over threads."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np
import torch

from .data import Data
from .trial import Results, Trial, Unsupported, require_plain_forward
from .workload import Workload


def trial(workload: Workload, data: Data, pass_name: str) -> Trial:
    require_plain_forward(data, pass_name)
    if not (data.image.is_cpu and workload.op == "resize" and workload.rank == 2):
        raise Unsupported("only the resize of images on the CPU")
    filtered = workload.mode in ("bilinear", "bicubic", "lanczos")
    if not (filtered and workload.antialias) or workload.align_corners:
        raise Unsupported("only antialiased filters, without align_corners")

    pillow = import_module("PIL.Image")
    filter = getattr(pillow.Resampling, workload.mode.upper())
    # Float images have one channel; only bytes come as RGB.
    is_rgb = workload.dtype == "uint8" and workload.input[1] == 3
    arrays = data.image.movedim(1, -1) if is_rgb else data.image.flatten(0, 1)
    images = [pillow.fromarray(array) for array in arrays.contiguous().numpy()]
    pool = ThreadPoolExecutor(torch.get_num_threads())

    def run() -> list[Any]:
        return list(pool.map(lambda image: image.resize(workload.output[::-1], filter), images))

    def read(resized: list[Any]) -> Results:
        stacked = torch.from_numpy(np.stack(resized))
        planes = stacked.movedim(-1, 1) if is_rgb else stacked
        return {"output": planes.reshape(*workload.input[:2], *workload.output)}

    return Trial(run, read)
