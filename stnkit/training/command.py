"""`stnkit train`: Hydra's command line, with failures reported briefly."""

import contextlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from stnkit.training.config import MISSING_HEADER, describe_unknown_key, leaves, resolve
from stnkit.training.errors import RunError
from stnkit.training.run_folder import RunFolder

CONFIG_DIR = Path(__file__).parents[1] / "configs"

_USER_FAULTS = (
    RunError,
    HydraException,
    OmegaConfBaseException,
    yaml.YAMLError,
    UnicodeDecodeError,
    OSError,
)


def main(arguments: Sequence[str]) -> None:
    """Run one job or a sweep. Exits with a message if the user has something to fix."""
    process_arguments = sys.argv

    @hydra.main(str(CONFIG_DIR), "train", version_base="1.3")
    def job(composed: DictConfig) -> float | None:
        # Lightning starts further processes by repeating the command line, `train` included.
        sys.argv = process_arguments
        return _run_job(composed)

    # Hydra's parser accepts flags on one side of the overrides only.
    sys.argv = ["stnkit train", *sorted(arguments, key=_is_override)]
    try:
        with _brief_errors():
            job()
    finally:
        sys.argv = process_arguments


def _is_override(argument: str) -> bool:
    return argument.startswith("~") or ("=" in argument and not argument.startswith("-"))


@contextlib.contextmanager
def _brief_errors() -> Iterator[None]:
    if "HYDRA_FULL_ERROR" in os.environ:
        yield
        return
    # With this set, Hydra raises instead of printing its own trace and exiting.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    except _USER_FAULTS as error:
        raise SystemExit(f"stnkit: {_describe(error)}") from error
    finally:
        del os.environ["HYDRA_FULL_ERROR"]


def _describe(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"config files must be saved as UTF-8: {error}"
    message = str(error).split("Config search path:")[0].strip()
    if re.search(r"Could not override '\w+@(experiment|recipe)\.", message):
        return f"{message.partition(': ')[0]}: {MISSING_HEADER}"
    # Hydra's only advice is to add the key with a plus sign, which is wrong for a misspelling.
    if match := re.match(r"Could not override '(.*)'\.\nTo append to your config", message):
        hint = describe_unknown_key(match[1], _default_keys())
        return f"{hint}\nTo pass an argument that is not listed, write +{match[1]}=VALUE."
    return message


def _default_keys() -> list[str]:
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        sections = hydra.compose("train").items_ex(resolve=False)
    return [name for key, node in sections for name, _ in leaves(str(key), node)]


def _run_job(composed: DictConfig) -> float | None:
    settings = HydraConfig.get()
    folder = RunFolder(Path(settings.runtime.output_dir))
    try:
        config = resolve(composed) | {"output_dir": str(folder.path)}
        from stnkit.training.run import train  # Takes seconds, so the cheap checks go first.

        _quieten_lightning()
        metrics = train(config, folder, in_sweep=settings.mode == RunMode.MULTIRUN)
    finally:
        # Hydra makes the folder before anything is checked. This removes it only if it is empty.
        with contextlib.suppress(OSError):
            folder.path.rmdir()
    # Hydra's optimising sweepers minimise this, so it must not come from test data.
    return metrics.get("val/error_percent")


def _quieten_lightning() -> None:
    """Drop repeated lines, and notices that a user can do nothing about."""
    # It has a handler of its own, so Hydra's on the root logger would print every line again.
    logging.getLogger("lightning").propagate = False
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_not_advertisement)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")


def _is_not_advertisement(record: logging.LogRecord) -> bool:
    return "Tip: " not in record.getMessage()
