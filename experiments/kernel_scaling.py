"""Does the time grow in step with the work?

    python experiments/kernel_scaling.py device=cpu threads=1

Runs each workload at sizes that grow tenfold, by larger images and by more of them. Writes
scaling.json and scaling.md to `output_dir`, and exits with 1 if stnkit gave a wrong result.
"""

import json
import sys
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from speed import machine
from speed.race import race
from speed.results import Row
from speed.tables import markdown_table
from speed.timing import stopwatch_for
from speed.workload import Workload, from_config

from stnkit.cli.hydra_main import hydra_main

_CONTENDERS = ("stnkit", "torch")


def _grown(workload: Workload, what: str, factor: int) -> Workload:
    batch, channels, *size = workload.input
    if what == "batch":
        return replace(workload, input=(batch * factor, channels, *size))
    input, output = (
        tuple(round(length * factor ** (1 / workload.rank)) for length in lengths)
        for lengths in (size, workload.output)
    )
    return replace(workload, input=(batch, channels, *input), output=output)


def _cells(rows: list[Row], what: str) -> dict[str, str]:
    """For one pass of one workload, at each size."""
    cells = {"workload": rows[0].workload.name, "growing": what, "pass": rows[0].pass_name}
    for name in _CONTENDERS:
        times = [row.time_us(name) or float("nan") for row in rows]
        cells[f"{name}, ms"] = ", ".join(f"{time / 1e3:.4g}" for time in times)
        cells[name] = ", ".join(f"{after / before:.1f}x" for before, after in pairwise(times))
    return cells


@hydra_main("configs", "kernel_scaling")
def main(settings: DictConfig) -> None:
    config: Any = OmegaConf.to_container(settings, resolve=True)
    if config["threads"]:
        torch.set_num_threads(config["threads"])
    device = machine.choose_device(config["device"])
    stopwatch = stopwatch_for(device, config["budget_s"])
    copy_rate = stopwatch.copy_rate()

    table, problems = [], []
    for (name, entry), what in product(config["workloads"].items(), ("pixels", "batch")):
        by_size = []
        for step in range(config["steps"] + 1):
            workload = _grown(from_config(name, "scaling", entry), what, 10**step)
            rows = [Row(workload, pass_name) for pass_name in ("forward", "everything")]
            race(rows, _CONTENDERS, stopwatch, copy_rate, config["seed"])
            problems += [f"{name}: {p}" for r in rows if (p := r.measurements["stnkit"].problem)]
            by_size.append(rows)
        table += [_cells(list(rows), what) for rows in zip(*by_size, strict=True)]

    folder = Path(config["output_dir"])
    folder.mkdir(parents=True, exist_ok=True)
    record = {"machine": machine.describe(device), "rows": table, "problems": problems}
    (folder / "scaling.json").write_text(json.dumps(record), encoding="utf-8")
    text = "\n\n".join([markdown_table(table), *problems])
    (folder / "scaling.md").write_text(text + "\n", encoding="utf-8")
    print(text)
    if problems:
        sys.exit(1)


if __name__ == "__main__":
    main()
