"""How fast does `stnkit train` train the paper's ST-CNN, against the same model in plain torch?

    python experiments/training_speed.py
    python experiments/training_speed.py 'overrides=[experiment=paper/st_fcn]' workers=4

The baselines have the same layers, layout and fused optimiser, on torch's own resampling. They
neither validate nor save, and warm up before the clock starts. `stnkit train` runs last, in the
same process, and is timed from its first step to its last checkpoint.
Writes speed.md to `output_dir`.
"""

import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hydra
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from omegaconf import DictConfig
from speed import machine
from speed.tables import markdown_table
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler

import stnkit.cli
from stnkit.cli.hydra_main import hydra_main
from stnkit.cli.locations import shipped_configs
from stnkit.data import RotateTranslateScale
from stnkit.data.batches import Batch
from stnkit.data.sources import LabelledImages
from stnkit.training.assembly import assemble
from stnkit.training.config import Config, resolve

_TITLES = {
    "lightning_loader": "torch, Lightning, a DataLoader with workers",
    "lightning_device_data": "torch, Lightning, data on the device",
    "handwritten_graph": "torch, a hand-written CUDA graph, no Lightning",
    "stnkit_without_graph": "`stnkit train task.cuda_graph=false`",
    "stnkit": "`stnkit train`",
}


def distort(images: Tensor, rts: RotateTranslateScale) -> Tensor:
    """RTS data as one writes it in plain torch, for square images."""
    angle, size, x, y = 2 * torch.rand(4, len(images), device=images.device) - 1
    angle = angle * math.radians(rts.max_degrees)
    scale = rts.min_scale + (size + 1) / 2 * (rts.max_scale - rts.min_scale)
    zoom = rts.canvas_size[0] / images.shape[2] / scale
    cos, sin = angle.cos() * zoom, angle.sin() * zoom
    x, y = (shift * 2 * rts.max_shift_px / rts.canvas_size[0] for shift in (x, y))
    theta = torch.stack([cos, sin, -cos * x - sin * y, -sin, cos, sin * x - cos * y], 1)
    grid = F.affine_grid(theta.view(-1, 2, 3), [len(images), 1, *rts.canvas_size], False)
    return F.grid_sample(images, grid, align_corners=False)


class Examples(Dataset[Batch]):
    def __init__(self, digits: LabelledImages, rts: RotateTranslateScale) -> None:
        self.digits, self.rts = digits, rts

    def __len__(self) -> int:
        return len(self.digits)

    def __getitem__(self, number: int) -> Batch:
        return distort(self.digits.images[number, None], self.rts)[0], self.digits.labels[number]


class Baseline(LightningModule):
    """The model and optimiser of a config with `backend=torch`, and a clock."""

    def __init__(self, config: Config, device: torch.device, warmup_steps: int) -> None:
        super().__init__()
        self.data, task = assemble(config)
        self.model = task.model.to(device)
        self.optimizer = task.build_optimizer()
        self.digits = self.data.splits.train.to(device)
        self.place, self.warmup_steps = device, warmup_steps

    def now(self) -> float:
        if self.place.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def draw(self) -> Batch:
        rows = torch.randint(len(self.digits), (self.data.batch_size,), device=self.place)
        return distort(self.digits.images[rows], self.data.distortion), self.digits.labels[rows]

    def training_step(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.model(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def on_train_batch_end(self, *args: Any) -> None:
        if self.global_step == self.warmup_steps:
            self.started = self.now()
        if self.global_step == self.trainer.max_steps:
            self.seconds = self.now() - self.started

    def lightning_loader(self, steps: int, workers: int) -> float:
        examples, size = (
            Examples(self.data.splits.train, self.data.distortion),
            self.data.batch_size,
        )
        order = RandomSampler(examples, num_samples=(self.warmup_steps + steps) * size)
        pinned = self.place.type == "cuda"
        loader = DataLoader(examples, size, sampler=order, num_workers=workers, pin_memory=pinned)
        return self._fit(loader, steps)

    def lightning_device_data(self, steps: int, workers: int) -> float:
        def batches() -> Iterator[Batch]:
            while True:
                yield self.draw()

        return self._fit(batches(), steps)

    def _fit(self, batches: Any, steps: int) -> float:
        total = self.warmup_steps + steps
        Trainer(accelerator=self.place.type, devices=1, max_steps=total, barebones=True).fit(
            self, batches
        )
        return steps / self.seconds

    def handwritten_graph(self, steps: int, workers: int) -> float:
        def step() -> None:
            self.optimizer.zero_grad()
            self.training_step(self.draw()).backward()
            self.optimizer.step()

        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.now()
        with torch.cuda.stream(stream):
            for _ in range(self.warmup_steps):
                step()
        with torch.cuda.graph(graph, stream=stream):
            step()
        started = self.now()
        for _ in range(steps):
            graph.replay()
        return steps / (self.now() - started)


def run_command(overrides: list[str], steps: int, device: torch.device, folder: Path) -> float:
    """Return the rate that `stnkit train` reports."""
    own = [f"trainer.max_steps={steps}", f"trainer.accelerator={device.type}"]
    stnkit.cli.main(["train", *overrides, *own, f"output_dir='{folder}'"])
    return float(json.loads((folder / "metrics.json").read_text())["train/steps_per_second"])


@hydra_main("configs", "training_speed")
def main(settings: DictConfig) -> None:
    device, folder = machine.choose_device(settings.device), Path(settings.output_dir)
    overrides = [*settings.overrides, f"data.root='{settings.root}'"]
    with shipped_configs():
        plain = resolve(hydra.compose("train", [*overrides, "backend=torch"]))

    rates = {}
    for name, steps in settings.steps.items():
        if not steps or (name == "handwritten_graph" and device.type != "cuda"):
            continue
        if hasattr(Baseline, name):
            baseline = Baseline(plain, device, settings.warmup_steps)
            rates[name] = getattr(baseline, name)(steps, settings.workers)
        else:
            graph = f"task.cuda_graph={name == 'stnkit'}"
            rates[name] = run_command([*overrides, graph], steps, device, folder / name)
        print(f"{name}: {rates[name]:.0f} steps/s", flush=True)

    rows = [
        {
            "contender": _TITLES[name],
            "steps timed": f"{settings.steps[name]:,}",
            "steps/s": f"{rate:,.0f}",
            "stnkit's lead": f"{rates['stnkit'] / rate:.1f}x" if "stnkit" in rates else "",
        }
        for name, rate in rates.items()
    ]
    hardware = ", ".join(f"{key} {value}" for key, value in machine.describe(device).items())
    text = f"`{' '.join(settings.overrides)}`; {hardware}\n\n{markdown_table(rows)}\n"
    (folder / "speed.md").write_text(text, encoding="utf-8")
    print(f"\n{text}")


if __name__ == "__main__":
    main()
