"""Where the shipped configs are, and which of their keys name places on disk."""

from importlib.util import find_spec
from pathlib import Path


def _package_folder() -> Path:
    spec = find_spec("stnkit")  # Finds the package without importing it.
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("stnkit is not installed", name="stnkit")
    return Path(spec.origin).parent


CONFIG_DIR = _package_folder() / "configs"

_PATH_KEYS = {"output_dir", "resume", "checkpoint", "input", "output", "root", "weights"}
_PATH_KEYS |= {"fixed", "labels", "fixed_labels", "atlas", "atlas_labels"}


def is_bare_path(key: str, value: str) -> bool:
    """Whether `key=value` gives a path as the shell passed it, to be taken letter for letter."""
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return key.lstrip("+").rpartition(".")[2] in _PATH_KEYS and value != "null" and not quoted
