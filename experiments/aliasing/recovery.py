"""How often does gradient descent find a known similarity transform from a far start?"""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .samplers import SAMPLERS, Sampler, supersampled
from .scenes import photograph, theta_for

_PADDING = "reflection"


def _theta(image: Tensor, side: int, shrink: float, pose: Tensor) -> Tensor:
    """A pose is an angle, the logarithm of a zoom, and a shift in halves of the output's side."""
    zoom = shrink * pose[:, 1:2].exp().expand(-1, 2)
    return theta_for(image, side, zoom, pose[:, 0], pose[:, 2:] * shrink * side / 2)


def _descend(
    sample: Sampler, image: Tensor, target: Tensor, start: Tensor, shrink: float, config: Any
) -> Tensor:
    side, pose = config["side"], start.clone().requires_grad_()
    optimizer = torch.optim.Adam([pose], config["learning_rate"])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, config["steps"])
    for _ in range(config["steps"]):
        optimizer.zero_grad()
        output = sample(image, _theta(image, side, shrink, pose), (side, side), _PADDING)
        (output - target).square().mean((1, 2, 3)).sum().backward()
        optimizer.step()
        schedule.step()
    return pose.detach()


def measure(config: dict[str, Any], device: torch.device, _: Path) -> list[dict[str, Any]]:
    """The percentage of trials whose corners end, on average, within half an output pixel."""
    image, side = photograph().to(device), config["side"]
    generator = torch.Generator().manual_seed(config["seed"])
    draws = 2 * torch.rand(2, config["trials"], 4, generator=generator).to(device) - 1
    true = draws[0] * image.new_tensor([math.pi, 0.1, 0.5, 0.5])
    limits = [math.radians(config["degrees"]), math.log(config["zoom"]), *[2 * config["shift"]] * 2]
    start = true + draws[1] * image.new_tensor(limits)
    corners = image.new_tensor([[-1, 1, -1, 1], [-1, -1, 1, 1], [1, 1, 1, 1]])
    half_size_px = image.new_tensor(image.shape[:1:-1]).unsqueeze(1) / 2

    rows = []
    for shrink in config["shrinks"]:
        known = _theta(image, side, shrink, true)
        # A camera's pixels average over their area, as none of the contenders does.
        views = [
            supersampled(image, theta[None], side, _PADDING, 16, ["box"])[0] for theta in known
        ]
        row: dict[str, Any] = {"shrink": f"{shrink}x"}
        for name, sample in SAMPLERS.items():
            pose = _descend(sample, image, torch.cat(views), start, shrink, config)
            miss_px = (_theta(image, side, shrink, pose) - known) @ corners * half_size_px
            error = miss_px.norm(dim=1).mean(1) / shrink
            row[f"{name}, % recovered"] = 100 * float((error < 0.5).float().mean())
            row[f"{name}, median error"] = float(error.median())
        rows.append(row)
    return rows
