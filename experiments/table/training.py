"""One run as a job for `lanes`: what `stnkit train` does, without Lightning's loop around it.

That loop takes the host longer than a step takes the GPU, so it could not feed several runs.
The data, model, optimiser, schedule, step and metrics are the command's own.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stnkit.data.batches import Batch
from stnkit.data.sources import SOURCES, Splits
from stnkit.training.assembly import assemble
from stnkit.training.classification import Classification
from stnkit.training.files import replacing
from stnkit.training.replay import ReplayedStep
from stnkit.training.replayable import module_obstacles
from table.cells import Run
from table.lanes import Marker, mark

# Two turns are queued at a time: enough to outlast another run's start-up on the host.
_STEPS_IN_A_TURN = 50
_PRECISIONS = ("32-true", "bf16-mixed")
_UNSUPPORTED = ("accumulate_grad_batches", "gradient_clip_val", "callbacks", "deterministic")

Metrics = dict[str, float]


@functools.cache
def shared_source(name: str, root: str, device: str) -> Splits:
    splits = SOURCES[name](Path(root).expanduser())
    parts = {part: getattr(splits, part).to(device) for part in ("train", "validation", "test")}
    return dataclasses.replace(splits, **parts)


def state_path(folder: Path, run: Run) -> Path:
    name = run.name.partition(" ")[0].replace("/", "-")
    return folder / "states" / f"{name}-{run.digest}.pt"


class Training:
    """A run that saves its state at each validation, and goes on from the one that it finds."""

    def __init__(self, run: Run, folder: Path, device: torch.device) -> None:
        config, self.device, self.path = run.config, device, state_path(folder, run)
        self.trainer, self.matmul_precision = config["trainer"], config["matmul_precision"]
        self.precision = self.trainer["precision"]
        source = {
            "_target_": f"{__name__}.shared_source",
            "name": config["data"]["source"],
            "root": config["data"]["root"],
            "device": str(device),
        }
        self.data, task = assemble(config | {"data": config["data"] | {"source": source}})
        if not isinstance(task, Classification):
            raise ValueError(f"task must be classification, got {type(task).__name__}")
        self.task = task
        self._refuse_what_differs_from_the_command()
        self.task.to(device)
        self.optimizer = self.task.build_optimizer()
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.state: dict[str, Any] = {"steps": 0, "best": {self.task.monitor: math.inf}}
        if self.path.exists():
            self.state = torch.load(self.path, map_location="cpu", weights_only=True)
            self.task.load_state_dict(self.state["weights"])
            self.optimizer.load_state_dict(self.state["optimizer"])

    def _refuse_what_differs_from_the_command(self) -> None:
        unsupported = list(module_obstacles(self.task))
        unsupported += [f"trainer.{key} is set" for key in _UNSUPPORTED if self.trainer.get(key)]
        if self.precision not in _PRECISIONS:
            unsupported.append(f"trainer.precision is not one of {', '.join(_PRECISIONS)}")
        if any(isinstance(module, torch.nn.Dropout) for module in self.task.modules()):
            unsupported.append("dropout would share one generator with the other runs")
        if unsupported:
            raise ValueError(f"this run needs `stnkit train` itself: {unsupported[0]}")

    def fit(self) -> Generator[Marker, None, Metrics]:
        """Train, and return the metrics of the best validation, whose weights the task keeps."""
        stream = torch.cuda.current_stream() if self.device.type == "cuda" else None
        step = ReplayedStep(self._loss, list(self.task.parameters()), self.optimizer, stream)
        first, total = self.state["steps"], self.trainer["max_steps"]
        batches = dataclasses.replace(self.data.train_dataloader(), start=first)
        previous = None
        for done, batch in zip(range(first, total), batches, strict=False):
            factor = self.task.rate_factor(done, total)
            for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
                group["lr"] = peak * factor
            step(batch)
            if (done + 1) % self.trainer["val_check_interval"] == 0 or done + 1 == total:
                metrics = yield from self._evaluate("val", self.data.val_dataloader)
                self._save(done + 1, metrics)
            elif (done + 1) % _STEPS_IN_A_TURN == 0:
                awaited, previous = previous, mark(self.device)
                yield from self._wait(awaited)
        self.task.load_state_dict(self.state["best_weights"])
        return dict(self.state["best"])

    def test(self) -> Generator[Marker, None, Metrics]:
        """In full float32, as the command tests."""
        self.precision, self.matmul_precision = "32-true", "highest"
        return self._evaluate("test", self.data.test_dataloader)

    def _evaluate(
        self, split: str, make_batches: Callable[[], Iterable[Batch]]
    ) -> Generator[Marker, None, Metrics]:
        # Copies to and from the host wait for this lane, and would hold up all the others.
        yield from self._wait(mark(self.device))
        tallies = self._tallies(make_batches())
        yield from self._wait(mark(self.device))
        return self.task.summarize(split, tallies.cpu().double().sum(0))

    def _tallies(self, batches: Iterable[Batch]) -> Tensor:
        self.task.eval()
        tallies = []
        with torch.no_grad():
            for batch in batches:
                with self._autocast():
                    tallies.append(self.task.tally(batch))
        self.task.train()
        return torch.stack(tallies)

    def _loss(self, batch: Batch) -> Tensor:
        with self._autocast():
            return self.task.training_loss(batch)

    def _autocast(self) -> torch.autocast:
        mixed = self.precision == "bf16-mixed"
        return torch.autocast(self.device.type, torch.bfloat16, mixed, cache_enabled=False)

    def _wait(self, marker: Marker) -> Generator[Marker, None, None]:
        yield marker
        # The setting is the process's, and another run has had its turn.
        torch.set_float32_matmul_precision(self.matmul_precision)

    def _save(self, steps: int, metrics: Metrics) -> None:
        if not math.isfinite(metrics["val/loss"]):
            raise FloatingPointError(f"the validation loss is not finite at step {steps}")
        weights = {key: value.to("cpu", copy=True) for key, value in self.task.state_dict().items()}
        self.state |= {"steps": steps, "weights": weights, "optimizer": self.optimizer.state_dict()}
        if metrics[self.task.monitor] < self.state["best"][self.task.monitor]:
            self.state |= {"best": metrics, "best_weights": weights}
        with replacing(self.path) as file:
            torch.save(self.state, file)
