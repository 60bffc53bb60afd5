"""The CPU threads, and the device on which a model runs."""

import contextlib
import sys
from typing import Any

import torch

from stnkit._ops import library
from stnkit._settings import check_choice, check_count
from stnkit.training.config import Config, blame
from stnkit.training.errors import RunError

# Read once, so that no job of a sweep inherits the setting of the job before it.
_DEFAULT_THREADS = torch.get_num_threads()
_MIXED = {"16-mixed": torch.float16, "bf16-mixed": torch.bfloat16}


def set_threads(count: int | None) -> None:
    torch.set_num_threads(count or _DEFAULT_THREADS)


def prepare_device(options: Config, run: Config) -> torch.device:
    """Apply the `threads` and check the `trainer` options of `evaluate` or `predict`."""
    with blame("config"):
        if options["threads"] is not None:
            set_threads(check_count("threads", options["threads"]))
        else:
            set_threads(min(run.get("threads") or _DEFAULT_THREADS, _DEFAULT_THREADS))
        trainer = options["trainer"]
        check_choice("trainer.precision", trainer["precision"], ("32-true", *_MIXED))
        kinds = ("auto", "cpu", "gpu", "cuda", "mps")
        kind = check_choice("trainer.accelerator", trainer["accelerator"], kinds)
        devices = trainer["devices"]
        index = check_count("trainer.devices", devices[0], 0) if isinstance(devices, list) else 0
    device = _find_device(kind, index)
    check_kernels(device, kind)
    return device


def _find_device(kind: str, index: int) -> torch.device:
    found = None if kind == "cpu" else torch.accelerator.current_accelerator(check_available=True)
    if found is None and kind in ("auto", "cpu"):
        return torch.device("cpu")
    if found is None or kind not in ("auto", "gpu", found.type):
        raise RunError(f"trainer.accelerator is {kind}, and this machine has none")
    if index >= (count := torch.accelerator.device_count()):
        raise RunError(f"trainer.devices names GPU {index}, and this machine has {count}")
    return torch.device(found.type, index)


def check_kernels(device: torch.device, accelerator: object) -> None:
    """pip hides the build's notice of missing CUDA kernels, so give it where a GPU was welcome."""
    if library.cuda_failure is None or (device.type == "cuda" and torch.version.hip):
        return
    if device.type == "cuda":
        raise RunError(
            f"the GPU needs stnkit's CUDA kernels, but {library.cuda_failure}. "
            f"{library.HOW_TO_REBUILD}, or pass trainer.accelerator=cpu"
        )
    if device.type == "cpu" and accelerator != "cpu":
        print(
            f"stnkit: running on CPU kernels only. No CUDA kernels: {library.cuda_failure}",
            file=sys.stderr,
        )


def autocast(device: torch.device, precision: str) -> contextlib.AbstractContextManager[Any]:
    if precision in _MIXED:
        return torch.autocast(device.type, _MIXED[precision])
    return contextlib.nullcontext()
