"""`stnkit train`: Hydra's command line."""

import os
import sys
from collections.abc import Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from stnkit.cli.hydra_main import hydra_main
from stnkit.cli.locations import CONFIG_DIR, is_bare_path
from stnkit.cli.messages import brief_errors
from stnkit.training.job import run_job


def main(arguments: Sequence[str]) -> None:
    """Run one job or a sweep. Exits with a message if the user has something to fix."""
    sweep = "-m" in arguments or "--multirun" in arguments
    flags = [argument for argument in arguments if not _is_override(argument)]
    overrides = [
        _place_experiment(_quote_paths(argument, sweep))
        for argument in arguments
        if _is_override(argument)
    ]
    process_arguments = sys.argv
    # Hydra's parser accepts flags on one side of the overrides only.
    sys.argv = ["stnkit train", *flags, *overrides]
    try:
        with brief_errors():
            hydra_main(str(CONFIG_DIR), "train")(run_job)()
    finally:
        sys.argv = process_arguments


def _is_override(argument: str) -> bool:
    return argument.startswith("~") or ("=" in argument and not argument.startswith("-"))


def _quote_paths(override: str, sweep: bool) -> str:
    """Hydra rejects accents, brackets and `=` in a bare value, and reads 2024 as a number."""
    key, equals, value = override.partition("=")
    if not equals or not is_bare_path(key, value) or (sweep and value[:1] in "'\""):
        return override
    if key == "output_dir":
        paths = [os.path.expanduser(value)]  # Hydra would make a folder named `~`.
    else:
        paths = value.split(",") if sweep else [value]
    quoted = [p if p == "null" else QuotedString(p, Quote.single).with_quotes() for p in paths]
    return f"{key}={','.join(quoted)}"


def _place_experiment(override: str) -> str:
    """Hydra misses a file's `# @package _global_` after a comment, `---` or a byte-order mark."""
    key, _, value = override.partition("=")
    if key.lstrip("+") != "experiment" or "null" in value.split(","):
        return override
    return f"+experiment@_global_={value}"
