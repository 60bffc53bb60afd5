"""How fast is antialiased sampling, and what do the worst maps cost?"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from speed.timing import Stopwatch, stopwatch_for
from torch import Tensor

from stnkit.functional import affine_grid, grid_sample, warp

from .samplers import SAMPLERS, mipmap

Function = Callable[[Tensor, Tensor], Tensor]


def _rotations(count: int, device: torch.device) -> Tensor:
    angles = torch.linspace(-math.pi / 4, math.pi / 4, count + 2, device=device)[1:-1]
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    return torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)


def _passes(watch: Stopwatch, function: Function, image: Tensor, where: Tensor) -> dict[str, float]:
    """Microseconds forward, and with each backward."""
    upstream = torch.rand_like(function(image, where))
    leaves = [tensor.detach().requires_grad_() for tensor in (image, where)]
    grad = partial(torch.autograd.grad, grad_outputs=upstream)
    calls = {
        "forward": lambda: function(image, where),
        "+ coordinates": lambda: grad(function(image, leaves[1]), leaves[1]),
        "+ everything": lambda: grad(function(*leaves), leaves),
    }
    return {name: 1e6 * watch.time(call) for name, call in calls.items()}


def race(config: dict[str, Any], device: torch.device, _: Path) -> list[dict[str, Any]]:
    """Microseconds, for rotations of up to 45 degrees."""
    watch = stopwatch_for(device, config["budget_s"])
    image, size = torch.rand(config["input"], device=device), tuple(config["output"])
    theta = _rotations(len(image), device)
    contenders: dict[str, Any] = {**SAMPLERS, "mipmap, needed levels": partial(mipmap, skips=True)}
    rows: list[dict[str, Any]] = []
    for name, sample in contenders.items():
        function: Function = partial(sample, size=size, padding="zeros")
        rows.append({"sampler": name, **_passes(watch, function, image, theta)})

    # The floor reads each needed pixel once and writes each result once, in each pass.
    plane = torch.zeros_like(image[:, :1], requires_grad=True)
    SAMPLERS["stnkit"](plane, theta, size, "zeros").sum().backward()
    assert plane.grad is not None
    read = image.nbytes * int(plane.grad.count_nonzero()) / plane.numel()
    forward = read + image[..., 0, 0].nbytes * math.prod(size)
    moved = {"forward": forward, "+ coordinates": 2 * forward}
    moved["+ everything"] = 2 * forward + image.nbytes
    rate = watch.copy_rate()
    return [*rows, {"sampler": "memory floor", **{n: 1e6 * b / rate for n, b in moved.items()}}]


def _variant(watch: Stopwatch, case: dict[str, Any], device: torch.device) -> dict[str, float]:
    image = torch.rand(case["input"], device=device, dtype=getattr(torch, case["dtype"]))
    if case["channels_last"]:
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)
    size = tuple(case["output"])
    sheared = torch.eye(3, 4, device=device).repeat(len(image), 1, 1) + 0.05
    where = _rotations(len(image), device) if len(size) == 2 else sheared
    options = {name: case[name] for name in ("mode", "padding_mode", "antialias")}
    function: Function = partial(warp, size=size, **options)
    if case["grid"]:
        function, where = partial(grid_sample, **options), affine_grid(where, size)
    torch.use_deterministic_algorithms(case["deterministic"])
    times = _passes(watch, function, image, where)
    torch.use_deterministic_algorithms(False)
    return times


def variants(config: dict[str, Any], device: torch.device, _: Path) -> list[dict[str, Any]]:
    """Microseconds, for calls that each change something in a base call."""
    watch = stopwatch_for(device, config["budget_s"])
    return [
        {"call": name, **_variant(watch, {**config["base"], **changes}, device)}
        for name, changes in config["calls"].items()
    ]


def worst_cases(config: dict[str, Any], device: torch.device, _: Path) -> list[dict[str, Any]]:
    """Times as multiples of a 16x shrink's, which has the same padding and kind of coordinates."""
    watch = stopwatch_for(device, config["budget_s"])
    count, size = config["batch"], (config["side"],) * 2
    image = torch.rand(count, 3, 16 * size[0], 16 * size[1], device=device)
    shrink, turned = image.new_tensor([[1, 0, 1e-3], [0, 1, 1e-3]]), _rotations(count, device)
    shrink = shrink.repeat(count, 1, 1)
    horizon = image.new_tensor([0, 1.5, 1]).expand(count, 1, 3)
    matrices = {
        "16x": shrink,
        "scale 1e6": 1e6 * turned,
        "singular": turned[:, :, :1] * image.new_tensor([1, 1, 0]),
        "NaN": math.nan * turned,
        "horizon": torch.cat([turned, horizon], 1),
    }
    grid = affine_grid(shrink, size)
    grids = {
        "16x": grid,
        "jump": grid.roll(size[1] // 2, 2),
        "random": 2 * torch.rand_like(grid) - 1,
    }

    rows = []
    for padding in config["paddings"]:
        of_theta = partial(warp, size=size, padding_mode=padding, antialias=True)
        of_grid = partial(grid_sample, padding_mode=padding, antialias=True)
        for function, maps in ((of_theta, matrices), (of_grid, grids)):
            times = {name: _passes(watch, function, image, where) for name, where in maps.items()}
            base = times.pop("16x")
            for name, own in times.items():
                rows.append(
                    {"padding": padding, "map": name, **{n: own[n] / base[n] for n in base}}
                )
    return rows
