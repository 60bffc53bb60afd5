"""Where the shipped configs are, and which of their keys name places on disk."""

from contextlib import AbstractContextManager
from pathlib import Path

import hydra
from hydra.core.global_hydra import GlobalHydra

from stnkit.training.config import DATA_PATHS

CONFIG_DIR = Path(__file__).parents[1] / "configs"

_PATH_KEYS = {*DATA_PATHS, "output_dir", "resume", "checkpoint", "input", "output", "weights"}
_PATH_KEYS |= {"fixed", "labels", "fixed_labels"}


def shipped_configs() -> AbstractContextManager[None]:
    """Within this `hydra.compose` reads stnkit's configs, inside another Hydra program too."""
    GlobalHydra.instance().clear()
    return hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3")


def is_bare_path(key: str, value: str) -> bool:
    """Whether `key=value` gives a path as the shell passed it, to be taken letter for letter."""
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return key.lstrip("+").rpartition(".")[2] in _PATH_KEYS and value != "null" and not quoted
