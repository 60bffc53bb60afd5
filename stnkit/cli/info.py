"""`stnkit info`."""

import platform
from importlib import metadata

import torch

from stnkit._ops.library import build_info

_PACKAGES = ("stnkit", "torch", "torchvision", "lightning", "hydra-core")


def print_info() -> None:
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    facts = {
        "python": platform.python_version(),
        **{package: _version(package) for package in _PACKAGES},
        **build_info(),
        "CPU threads": str(torch.get_num_threads()),
        "GPUs": ", ".join(gpus) or "none",
    }
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:<{width}}  {value}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
