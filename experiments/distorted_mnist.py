"""How do our models do on the distorted-MNIST table of Jaderberg et al. (2015)?

    python experiments/distorted_mnist.py
    python experiments/distorted_mnist.py 'cells=[fast/st_cnn_*/rts,fast/cnn/rts/1]'
    python experiments/distorted_mnist.py test=false 'cells=["fast/fcn/r optimizer.lr=0.003"]'

Appends each finished run to results.jsonl in `output_dir`, and writes table.md, table.png and
examples.png there. Run it again to go on where it stopped. configs/distorted_mnist.yaml explains
every key.
"""

import json
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import torch
from omegaconf import DictConfig, OmegaConf
from speed import machine
from table import report
from table.cells import Run, choose_runs
from table.examples import show_examples
from table.lanes import Job, run_side_by_side
from table.plot import plot
from table.training import Training

from stnkit.cli.hydra_main import hydra_main
from stnkit.cli.locations import shipped_configs
from stnkit.training.errors import RunError

_URGENT_STEPS = 50_000


class Table:
    """The results so far, and the jobs that add to them."""

    def __init__(self, folder: Path, device: torch.device, test: bool) -> None:
        self.folder, self.device, self.test = folder, device, test
        self.path = folder / "results.jsonl"
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        self.recorded = {record["digest"]: record for record in map(json.loads, lines)}
        self.results: dict[Run, report.Record] = {}
        self.failed = False
        self.started = time.monotonic()

    def jobs(self, runs: list[Run]) -> Iterator[tuple[Job, bool]]:
        for run in runs:
            if not self.recall(run):
                yield self._job(run), run.config["trainer"]["max_steps"] >= _URGENT_STEPS

    def recall(self, run: Run) -> bool:
        record = self.recorded.get(run.digest, {})
        if ("test/loss" if self.test else "val/loss") in record:
            self.results[run] = record
        return run in self.results

    def _job(self, run: Run) -> Job:
        try:
            training = Training(run, self.folder, self.device)
            metrics = yield from training.fit()
            if self.test:
                metrics |= yield from training.test()
        except (RunError, ValueError, FloatingPointError) as error:
            print(f"{run.name} failed: {error}", flush=True)
            self.failed = True
            return
        self.results[run] = record = {
            "name": run.name,
            "command": run.command,
            "digest": run.digest,
            "parameters": sum(parameter.numel() for parameter in training.task.parameters()),
            "steps": run.config["trainer"]["max_steps"],
            **metrics,
            **{key: machine.describe(self.device)[key] for key in ("device", "torch")},
        }
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        figures = (f"{key} {value:.4f}" for key, value in metrics.items())
        print(f"{time.monotonic() - self.started:5.0f} s", run.name, *figures, flush=True)


@hydra_main("configs", "distorted_mnist")
def main(composed: DictConfig) -> None:
    settings = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    seconds = settings["deadline_s"]
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    try:
        runs = choose_runs(settings)
    except ValueError as error:
        sys.exit(str(error))
    folder, device = Path(settings["output_dir"]), machine.choose_device(settings["device"])
    table = Table(folder, device, settings["test"])

    with shipped_configs():
        run_side_by_side(table.jobs(runs), device, settings["lanes"], deadline)
        results = {run: table.results[run] for run in runs if table.recall(run)}
        pictured = choose_runs(settings | {"cells": settings["pictured"]})
        show_examples([run for run in pictured if run in results], folder)
    text = report.describe(settings, runs, results)
    (folder / "table.md").write_text(text, encoding="utf-8")
    print(f"\n{text}")
    if settings["test"] and results:
        plot(settings, results, folder / "table.png")
    if table.failed:
        sys.exit(1)


if __name__ == "__main__":
    main()
