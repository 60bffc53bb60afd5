"""How near does each sampler come to a supersampled truth?"""

import math
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from .samplers import SAMPLERS, supersampled
from .scenes import IMAGES, theta_for

_PADDING = "reflection"


def _theta(image: Tensor, side: int, shrink: list[float], degrees: float, tilt: float) -> Tensor:
    # The shift keeps whole ratios off the pixel grid, where every sampler is a special case.
    settings = ([shrink], [math.radians(degrees)], [[3.3, -1.7]])
    theta = theta_for(image, side, *(image.new_tensor(values) for values in settings))
    return torch.cat([theta, image.new_tensor([[[0, tilt, 1]]])], 1) if tilt else theta


def _draw(pictures: dict[str, dict[str, Tensor]], path: Path) -> None:
    names = list(next(iter(pictures.values())))
    figure = Figure((1.45 * len(pictures) + 0.3, 1.45 * len(names) + 0.4), layout="constrained")
    panels = figure.subplots(len(names), len(pictures), squeeze=False)
    for column, (title, outputs) in enumerate(pictures.items()):
        panels[0, column].set_title(title, fontsize=9)
        for row, name in enumerate(names):
            panels[row, column].imshow(outputs[name][0, 0].cpu(), "gray", vmin=0, vmax=1)
            panels[row, column].set(xticks=[], yticks=[], ylabel="" if column else name)
    figure.savefig(path, dpi=100)
    Image.open(path).convert("L").save(path, optimize=True)


def measure(config: dict[str, Any], device: torch.device, folder: Path) -> list[dict[str, Any]]:
    """Root-mean-square errors in grey levels of 255. Also draws the outputs into `folder`."""
    side, filters = config["side"], config["truths"]
    rows, everything = [], {}
    for scene, make in IMAGES.items():
        image, pictures = make().to(device), {}
        for name, settings in config["maps"].items():
            theta = _theta(image, side, **{"degrees": 0, "tilt": 0, **settings})
            truths = supersampled(image, theta, side, _PADDING, config["samples"], filters)
            outputs = {
                n: sample(image, theta, (side, side), _PADDING) for n, sample in SAMPLERS.items()
            }
            for kind, truth in zip(filters, truths, strict=True):
                errors = {
                    n: 255 * float((o - truth).square().mean().sqrt()) for n, o in outputs.items()
                }
                rows.append({"truth": kind, "image": scene, "map": name, **errors})
            pictures[name] = everything[f"{scene}\n{name}"] = {**outputs, "truth": truths[0]}
        _draw(pictures, folder / f"{scene.replace(' ', '_')}.png")
    _draw(
        {title: everything[title] for title in map("\n".join, config["shown"])},
        folder / "summary.png",
    )
    return sorted(rows, key=lambda row: filters.index(row["truth"]))
