"""The `stnkit` command. Each subcommand imports what it needs, so that help is quick."""

import argparse
import platform
import sys
from collections.abc import Sequence
from importlib import metadata

_PACKAGES = ("stnkit", "torch", "torchvision", "lightning", "hydra-core")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand that `argv` names; by default, the process's own arguments."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="stnkit", description="Spatial transformers on fast CUDA and CPU kernels."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("train", help="train and test a model; see `stnkit train --help`")
    commands.add_parser("info", help="show versions, the kernels built and the devices found")

    # Everything after `train` is Hydra's, `--help` included.
    if arguments[:1] == ["train"]:
        from stnkit.training import command

        command.main(arguments[1:])
    else:
        parser.parse_args(arguments)
        _print_info()


def _print_info() -> None:
    import torch

    from stnkit._ops.library import build_info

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
