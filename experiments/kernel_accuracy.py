"""How far from the float64 result are stnkit and torch, per operator and dtype?

    python experiments/kernel_accuracy.py
    python experiments/kernel_accuracy.py device=cpu 'dtypes=[bfloat16]'

Writes accuracy.json and accuracy.md to `output_dir`, and exits with 1 if stnkit is materially
worse anywhere.
"""

import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from speed import machine, ours, peer_torch
from speed.data import Data, make_data
from speed.tables import markdown_table
from speed.trial import Results, Unsupported, differentiate
from speed.workload import Workload, from_config
from torch import Tensor

from stnkit import reference
from stnkit.cli.hydra_main import hydra_main
from stnkit.reference.coordinates import from_grid

_LEGEND = """\
Root-mean-square error, relative to the result, against `stnkit.reference` in float64 on the same
rounded inputs. Points within 0.001 pixels of a jump (a pixel's centre or edge) are left out. On a
GPU torch needs half-precision coordinates for a half-precision image. Where it lacks a dtype, or
samples half precision on a CPU, it is given float32 and its result is rounded."""

_JUMP_MARGIN_PX = 1e-3
_REFERENCE_ERROR = 1e-13  # the float64 reference rounds too


@dataclass
class Entry:
    case: str
    dtype: str
    result: str
    stnkit: float
    torch: float | None
    worse: bool


def _clear_of_jumps(workload: Workload, data: Data) -> Tensor:
    """Per output element: False where rounding a position may change it or its gradient a lot."""
    clear = torch.ones((), dtype=torch.bool, device=data.image.device)
    if workload.op not in ("warp", "sample"):
        return clear
    grid = data.coordinates.double()
    if workload.op == "warp":
        grid = reference.affine_grid(grid, workload.output, workload.align_corners)
    for axis in from_grid(grid, workload.image_size, "normalized", workload.align_corners):
        doubled = 2 * axis.position_px
        clear = clear & ((doubled - doubled.round()).abs() > 2 * _JUMP_MARGIN_PX)
    return clear.unsqueeze(1)


def _error(results: Results, exact: Results, key: str, clear: Tensor) -> float:
    difference = results[key].detach().double() - exact[key].detach()
    if key == "output":
        difference = difference * clear
    return float(difference.norm() / exact[key].detach().norm().clamp(min=1e-300))


def _measure(workload: Workload, device: torch.device, seed: int, factor: float) -> list[Entry]:
    data = make_data(workload, device, seed)
    clear = _clear_of_jumps(workload, data)
    if data.upstream.numel():
        data = data._replace(upstream=data.upstream * clear)
    passes = ("everything", "coordinates", "forward")
    pass_name = next(p for p in passes if workload.has_pass(p))
    if workload.op == "splat":
        pass_name = "forward"  # its gradients are the sampler's

    precise = Data(data.image.double(), data.coordinates.double(), data.upstream.double(), None)
    exact = differentiate(ours.operator_of(reference, workload, precise), precise, pass_name).run()
    rounding = _REFERENCE_ERROR
    if workload.dtype == "uint8":
        exact["output"] = exact["output"].clamp(0, 255)
    else:
        rounding = max(rounding, torch.finfo(torch.float32).eps * (workload.dtype != "float64"))

    mine, theirs = ours.function_trial(workload, data, pass_name).run(), None
    with suppress(Unsupported, RuntimeError):
        theirs = peer_torch.eager_trial(workload, data, pass_name).run()

    entries = []
    for key in sorted(mine, reverse=True):
        our_error = _error(mine, exact, key, clear)
        their_error = _error(theirs, exact, key, clear) if theirs else None
        worse = their_error is not None and not our_error <= max(factor * their_error, rounding)
        entries.append(Entry(workload.name, workload.dtype, key, our_error, their_error, worse))
    return entries


def _cells(entry: Entry) -> dict[str, str]:
    return {
        "case": entry.case,
        "dtype": entry.dtype,
        "result": entry.result.replace("_", " "),
        "stnkit": f"{entry.stnkit:.1e}",
        "torch": "" if entry.torch is None else f"{entry.torch:.1e}",
        "verdict": "worse" if entry.worse else "",
    }


@hydra_main("configs", "kernel_accuracy")
def main(settings: DictConfig) -> None:
    config: Any = OmegaConf.to_container(settings, resolve=True)
    device = machine.choose_device(config["device"])
    entries = []
    for name, case in config["cases"].items():
        for dtype in config["dtypes"]:
            # A grid is float32 or float64, whatever the image.
            if case["op"] == "grid" and dtype not in ("float32", "float64"):
                continue
            if case["op"] == "splat" and dtype == "uint8":
                continue
            workload = from_config(name, "accuracy", {**case, "dtype": dtype})
            entries += _measure(workload, device, config["seed"], config["worse_factor"])

    about = machine.describe(device)
    worse = sum(entry.worse for entry in entries)
    parts = [
        "# Kernel accuracy",
        ", ".join(f"{key} {value}" for key, value in about.items()) + ".",
        _LEGEND,
        markdown_table([_cells(entry) for entry in entries]),
        f"stnkit is materially worse in {worse} of {len(entries)} results.",
    ]
    text = "\n\n".join(parts) + "\n"
    print(text)
    folder = Path(config["output_dir"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "accuracy.md").write_text(text, encoding="utf-8")
    record = {"machine": about, "entries": [asdict(entry) for entry in entries]}
    (folder / "accuracy.json").write_text(json.dumps(record), encoding="utf-8")
    if worse:
        sys.exit(1)


if __name__ == "__main__":
    main()
