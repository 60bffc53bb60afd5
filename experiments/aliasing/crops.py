"""Does antialiasing help a transformer that crops a digit from a cluttered canvas?"""

import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stnkit import AntialiasResize, Attention, SpatialTransformer
from stnkit.data import Cluttered, Distortion, RotateTranslateScale
from stnkit.data.sources import SOURCES, LabelledImages
from stnkit.functional import affine_grid

_GLANCE = 32  # the side of the canvas as the localiser sees it


class _Localizer(nn.Module):
    """Gives the logarithm of one learned scale, and the mean position of a heat map."""

    def __init__(self) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(1, 1))
        self.heat = nn.Sequential(
            AntialiasResize((_GLANCE, _GLANCE)),
            *(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 16, 5, 1, 2), nn.ReLU()),
            nn.Conv2d(16, 1, 3, 1, 1),
        )
        places = affine_grid(torch.eye(2, 3)[None], (_GLANCE // 2, _GLANCE // 2))
        self.places = nn.Buffer(places.view(-1, 2))

    def forward(self, canvases: Tensor) -> Tensor:
        shift = self.heat(canvases).flatten(1).softmax(1) @ self.places
        return torch.cat([self.log_scale.expand(len(shift), 1), shift], 1)


def _network(crop: int, antialias: bool, seed: int) -> nn.Sequential:
    torch.manual_seed(seed)
    transformer = SpatialTransformer(_Localizer(), Attention(), (crop, crop), antialias=antialias)
    transformer.start_at_identity()
    return nn.Sequential(
        transformer,
        *(nn.Conv2d(1, 32, 5, 2, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * math.ceil(crop / 4) ** 2, 128), nn.ReLU()),
        nn.Linear(128, 10),
    )


def _examples(
    scene: Distortion, source: LabelledImages, subjects: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    shape = (len(subjects), scene.sources)
    index = torch.randint(len(source), shape, generator=generator, device=subjects.device)
    index[:, 0] = subjects
    parameters = scene.draw(len(subjects), source.images.shape[2:], generator)
    return scene.apply(source.images, index, parameters), source.labels[subjects]


def _replayed(step: Callable[[], None]) -> Callable[[], None]:
    """`step` as a CUDA graph. These networks are so small that launches would take all the time."""
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def _train(
    networks: list[nn.Sequential], batch: Callable[[], tuple[Tensor, Tensor]], config: Any
) -> None:
    """Every network sees the same batches, on a stream of its own."""
    canvases, labels = batch()
    on_gpu = canvases.is_cuda
    rates = canvases.new_zeros(2)
    groups = [
        {"params": [p for network in networks for p in network[part].parameters()], "lr": rate}
        for part, rate in zip((slice(1), slice(1, None)), rates, strict=True)
    ]
    peaks = canvases.new_tensor([config["localizer_learning_rate"], config["learning_rate"]])
    optimizer = torch.optim.Adam(groups, capturable=on_gpu, fused=True)

    backend = torch.get_device_module(canvases.device)
    streams = [backend.Stream() for _ in networks]

    def step() -> None:
        optimizer.zero_grad()
        main = backend.current_stream()
        for network, stream in zip(networks, streams, strict=True):
            stream.wait_stream(main)
            with backend.stream(stream):
                nn.functional.cross_entropy(network(canvases), labels).backward()
        for stream in streams:
            main.wait_stream(stream)
        optimizer.step()

    if on_gpu:
        torch.cuda.synchronize()
    run = _replayed(step) if on_gpu else step
    for number in range(config["steps"]):
        torch.mul(peaks, min(number / 100, 1) * (1 - number / config["steps"]), out=rates)
        for target, fresh in zip((canvases, labels), batch(), strict=True):
            target.copy_(fresh)
        run()


def _run_task(task: Any, splits: Any, config: Any, device: torch.device) -> list[dict[str, Any]]:
    canvas, seeds = task["canvas"], config["seeds"]
    subject = RotateTranslateScale((canvas, canvas), 0, 1, 1, (canvas - 28) / 2)
    scene = Cluttered(subject, task["patches"], 8)
    networks = [_network(task["crop"], on, s).to(device) for on in (False, True) for s in seeds]
    generator = torch.Generator(device).manual_seed(0)
    train = splits.train.to(device)

    def batch() -> tuple[Tensor, Tensor]:
        subjects = torch.randint(len(train), (config["batch"],), generator=generator, device=device)
        return _examples(scene, train, subjects, generator)

    _train(networks, batch, config)
    rows = []
    for split in ("validation", "test"):
        held_out, wrong = (
            getattr(splits, split).to(device),
            torch.zeros(len(networks), device=device),
        )
        for subjects in torch.arange(len(held_out), device=device).split(1000):
            canvases, labels = _examples(scene, held_out, subjects, generator)
            wrong += torch.stack([(net(canvases).argmax(1) != labels).sum() for net in networks])
        row: dict[str, Any] = {"canvas": canvas, "crop": task["crop"], "split": split}
        errors = (100 * wrong / len(held_out)).view(2, -1).tolist()
        for name, by_seed in zip(("plain", "antialiased"), errors, strict=True):
            row[f"{name}, mean % error"] = statistics.mean(by_seed)
            row[f"{name}, by seed"] = ", ".join(f"{error:.1f}" for error in by_seed)
        rows.append(row)
    return rows


def measure(config: dict[str, Any], device: torch.device, _: Path) -> list[dict[str, Any]]:
    splits = SOURCES[config["source"]](Path(config["root"]).expanduser())
    return [row for task in config["tasks"] for row in _run_task(task, splits, config, device)]
