"""How fast are stnkit's kernels against their peers, on this machine?

    python experiments/kernel_speed.py
    python experiments/kernel_speed.py 'workloads=[table]' 'peers=[torch,cvcuda,compile]'
    python experiments/kernel_speed.py 'workloads=[warp-*]' 'peers=[]' 'passes=[forward]'
    python experiments/kernel_speed.py 'own=[{op:warp,input:[8,3,100,100],output:[64,64]}]'
    python experiments/kernel_speed.py sweep=100 seed=7
    python experiments/kernel_speed.py device=cpu threads=2 'peers=[torch,opencv,pillow]'

Writes speed.json, speed.md and speed.png to `output_dir`, and exits with 1 if stnkit failed or
gave a wrong result. configs/kernel_speed.yaml explains every key.
"""

import math
import shlex
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from speed import machine, report
from speed.plot import plot
from speed.race import PEERS, race
from speed.results import OURS, Record, Row
from speed.sweep import draw_sweep
from speed.timing import stopwatch_for
from speed.workload import PASSES, Workload, from_config, select

from stnkit.cli.hydra_main import hydra_main

_MODULE_OF_PEER = {
    "cvcuda": "cvcuda",
    "cvcuda_pillow": "cvcuda",
    "opencv": "cv2",
    "opencv_into": "cv2",
    "pillow": "PIL",
}


def _workloads(config: Any, device: torch.device) -> list[Workload]:
    patterns = config["workloads"]
    if patterns is None:
        patterns = [] if config["own"] or config["sweep"] else list(config["catalog"])
    chosen = select(config["catalog"], [patterns] if isinstance(patterns, str) else patterns)
    chosen += [from_config(f"own-{n}", "own", entry) for n, entry in enumerate(config["own"])]
    elements = config["sweep_elements"] or (2**25 if device.type == "cuda" else 2**21)
    chosen += draw_sweep(config["sweep"], config["seed"], elements)
    return [
        replace(w, input=(math.ceil(w.input[0] / config["batch_divisor"]), *w.input[1:]))
        for w in chosen
    ]


def _rounds(peers: list[str], device: torch.device) -> list[list[str]]:
    """The contenders of each trip through the workloads."""
    missing = [name for name in peers if not find_spec(_MODULE_OF_PEER.get(name, "torch"))]
    if missing:
        print(f"Not installed, so left out: {', '.join(missing)}")
    peers = [name for name in peers if name not in missing]
    if device.type == "cpu":
        return [[*OURS, *peers]]
    # A fault on a GPU ends all work there, so optional peers wait until the rest is on disk.
    eager = [name for name in peers if name == "torch"]
    return [[*OURS, *eager], *([name] for name in peers if name != "torch")]


@hydra_main("configs", "kernel_speed")
def main(settings: DictConfig) -> None:
    config: Any = OmegaConf.to_container(settings, resolve=True)
    for key, choices in {"peers": tuple(PEERS), "passes": PASSES}.items():
        if not set(config[key]) <= set(choices):
            raise ValueError(f"{key} must be a list of some of {choices}, got {config[key]}")
    deadline = time.monotonic() + (config["deadline_s"] or math.inf)
    if config["threads"]:
        torch.set_num_threads(config["threads"])
    device = machine.choose_device(config["device"])
    folder = Path(config["output_dir"])
    folder.mkdir(parents=True, exist_ok=True)

    passes = [name for name in PASSES if name in config["passes"]]
    rows_by_workload = [
        rows
        for workload in _workloads(config, device)
        if (rows := [Row(workload, name) for name in passes if workload.has_pass(name)])
    ]
    stopwatch = stopwatch_for(device, config["budget_s"])
    record = Record(
        machine.describe(device),
        shlex.join(["python", *sys.argv]),
        stopwatch.copy_rate(),
        1e6 * stopwatch.empty_call_time(),
    )

    for contenders in _rounds(config["peers"], device):
        for rows in rows_by_workload:
            if time.monotonic() > deadline:
                print(f"Out of time at {rows[0].workload.name} for {', '.join(contenders)}")
                break
            race(rows, contenders, stopwatch, record.copy_bytes_per_s, config["seed"])
            if "stnkit" in contenders:
                record.rows += rows
            report.write(record, folder)
            for row in rows:
                if row.measurements.keys() & set(contenders):
                    print(report.progress_line(row, contenders), flush=True)

    print(f"\n{report.summary(record)}\n\nThe full tables are in {folder / 'speed.md'}")
    if find_spec("matplotlib"):
        plot(record, folder / "speed.png")
    if any(contender in OURS for _, contender, _ in record.problems()):
        sys.exit(1)


if __name__ == "__main__":
    main()
