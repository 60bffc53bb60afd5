"""How long does a step of registration take, and in how much memory, on each backend?

    python experiments/registration_speed.py
    python experiments/registration_speed.py device=cpu size=[48,48,48]

A step is the forward pass, the loss, the backward pass and the optimiser's update, run eagerly on
one pair that is already on the device. Both backends start from the same weights.
"""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hydra
import torch
from omegaconf import DictConfig
from speed import machine
from speed.tables import markdown_table
from torch.utils.data import default_collate

from stnkit.cli.hydra_main import hydra_main
from stnkit.cli.locations import shipped_configs
from stnkit.registration.generated import Shapes
from stnkit.registration.placement import Pair
from stnkit.training.assembly import assemble
from stnkit.training.config import resolve
from stnkit.training.task import Task

_BACKENDS = ("stnkit", "torch")
# Pixels. At the identity every read would be in order, which flatters both backends.
_DISPLACEMENT = 3.0


def _task(overrides: Sequence[str]) -> Task:
    with shipped_configs():
        composed = hydra.compose("train", ["experiment=registration", "output_dir=.", *overrides])
    return assemble(resolve(composed))[1]


@torch.no_grad()
def _leave_the_identity(task: Task, batch: Pair) -> None:
    model: Any = task.model
    for stage in model.stages:
        weight = [p for p in stage.localizer.parameters() if p.ndim > 1][-1]
        weight.copy_(torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)))
        weight *= 2 * _DISPLACEMENT / max(stage.size) / stage.localizer(batch.images).std()


def _measure(
    step: Callable[[], float], device: torch.device, config: DictConfig
) -> dict[str, float]:
    first_loss = step()
    for _ in range(config.warmup_steps):
        step()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    seconds = []
    for _ in range(config.timed_steps):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else float("nan")
    return {"ms": 1000 * statistics.median(seconds), "GiB": peak / 2**30, "loss": first_loss}


def _run(overrides: Sequence[str], batch: Pair, config: DictConfig) -> dict[str, float]:
    device = batch.images.device
    task = _task(overrides).to(device)
    _leave_the_identity(task, batch)
    optimizer = task.build_optimizer()
    for group in optimizer.param_groups:
        group["lr"] = 0.0  # The same arithmetic, and the same field at every step.

    def step() -> float:
        optimizer.zero_grad()
        loss = task.training_loss(batch)
        loss.backward()
        optimizer.step()
        return loss.item()  # Waits for the device.

    return _measure(step, device, config)


@hydra_main("configs", "registration_speed")
def main(config: DictConfig) -> None:
    device, size = machine.choose_device(config.device), list(config.size)
    pair = Shapes(size, affine=0.04, bend=0.08)(torch.Generator().manual_seed(0))
    batch = Pair(*[part.to(device) for part in default_collate([pair])])
    batch = batch._replace(labels=batch.labels.new_empty(0))
    results, rows = {}, []
    for name, overrides in config.cases.items():
        common = [f"data.size={size}", "threads=null", *overrides]
        ours, theirs = (_run([*common, f"backend={b}"], batch, config) for b in _BACKENDS)
        results[name] = dict(zip(_BACKENDS, (ours, theirs), strict=True))
        rows.append(
            {
                "case": name,
                "stnkit, ms": f"{ours['ms']:.1f}",
                "torch, ms": f"{theirs['ms']:.1f}",
                "stnkit, GiB": f"{ours['GiB']:.2f}",
                "torch, GiB": f"{theirs['GiB']:.2f}",
                "losses differ by": f"{abs(ours['loss'] / theirs['loss'] - 1):.0e}",
            }
        )
    about = machine.describe(device)
    print(
        ", ".join(f"{key} {value}" for key, value in about.items()),
        markdown_table(rows),
        sep="\n\n",
    )
    record = {"machine": about, "size": size, "results": results}
    (Path(config.output_dir) / "registration_speed.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main()
