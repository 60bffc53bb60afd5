"""stnkit's entries: its functions, its layers, and its deterministic mode."""

from dataclasses import replace
from types import ModuleType
from typing import Any

import torch

import stnkit
from stnkit import functional

from .data import Data
from .trial import Operator, Trial, Unsupported, differentiate
from .workload import Workload


def operator_of(library: ModuleType, workload: Workload, data: Data) -> Operator:
    """The workload's call into `stnkit.functional` or `stnkit.reference`."""
    size, mode, padding = workload.output, workload.mode, workload.padding
    align, antialias, index = workload.align_corners, workload.antialias, data.image_index
    operators: dict[str, Operator] = {
        "warp": lambda x, theta: library.warp(x, theta, size, mode, padding, align, index=index),
        "sample": lambda x, grid: library.grid_sample(x, grid, mode, padding, align, index=index),
        "splat": lambda x, grid: library.splat(x, grid, size, mode, padding, align),
        "grid": lambda _, theta: library.affine_grid(theta, size, align),
        "resize": lambda x, _: library.resize(
            x, size, mode, antialias=antialias, align_corners=align
        ),
    }
    return operators[workload.op]


def function_trial(workload: Workload, data: Data, pass_name: str) -> Trial:
    return differentiate(operator_of(functional, workload, data), data, pass_name)


def _layer(workload: Workload, data: Data) -> Operator:
    size, mode, padding = workload.output, workload.mode, workload.padding
    align, index = workload.align_corners, data.image_index
    layer: torch.nn.Module
    if workload.op == "grid":
        layer = stnkit.AffineGrid(size, align)
        return lambda _, theta: layer(theta)
    if workload.op == "resize":
        layer = stnkit.AntialiasResize(
            size, mode=mode, antialias=workload.antialias, align_corners=align
        )
        return lambda image, _: layer(image)
    if workload.op == "warp":
        layer = stnkit.Warp(size, mode, padding, align)
    else:
        layer = stnkit.GridSampler(mode, padding, align)
    return lambda image, coordinates: layer(image, coordinates, index)


def layer_trial(workload: Workload, data: Data, pass_name: str) -> Trial:
    if workload.op == "splat" or workload.group == "sweep":
        raise Unsupported("splat has no layer, and a sweep is about the kernels")
    return differentiate(_layer(workload, data), data, pass_name)


def deterministic_trial(workload: Workload, data: Data, pass_name: str) -> Trial:
    if not workload.deterministic:
        raise Unsupported("not asked for")
    trial = function_trial(workload, data, pass_name)

    def run() -> Any:
        # The same switch as `use_deterministic_algorithms`, without its import of the compiler.
        torch.set_deterministic_debug_mode("error")
        try:
            return trial.run()
        finally:
            torch.set_deterministic_debug_mode("default")

    return replace(trial, run=run)
