"""Chooses the subcommand.

Importing any part of `stnkit` loads torch, which takes seconds. So the wheel holds this file a
second time, as the top-level module of the console script, and it imports `stnkit` only once it has
a subcommand to run.
"""

import argparse
import io
import sys
from collections.abc import Sequence

_COMMANDS = {
    "train": "train a model and test its best checkpoint",
    "evaluate": "score a checkpoint on test data",
    "predict": "apply a checkpoint to images",
    "export": "write a checkpoint's model as ONNX",
    "info": "show versions, the kernels built and the devices found",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand that `argv` names; by default, the process's own arguments."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name need not fit the locale.
    parser = argparse.ArgumentParser(
        prog="stnkit",
        description="Spatial transformers on fast CUDA and CPU kernels.",
        epilog="`stnkit COMMAND --help` lists a command's keys.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    # The other commands read their own arguments, `--help` included.
    command = parser.parse_args(arguments if "info" in arguments[:1] else arguments[:1]).command

    if command == "info":
        from stnkit.cli.info import print_info

        print_info()
    elif command == "train":
        from stnkit.cli import train

        train.main(arguments[1:])
    else:
        from stnkit.cli import use

        use.main(command, arguments[1:])
