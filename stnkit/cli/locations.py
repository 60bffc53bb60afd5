"""Where the shipped configs are, and which of their keys name places on disk."""

from pathlib import Path

CONFIG_DIR = Path(__file__).parents[1] / "configs"

_PATH_KEYS = {"output_dir", "resume", "checkpoint", "input", "output", "root", "weights"}
_PATH_KEYS |= {"fixed", "labels", "fixed_labels", "atlas", "atlas_labels"}


def is_bare_path(key: str, value: str) -> bool:
    """Whether `key=value` gives a path as the shell passed it, to be taken letter for letter."""
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return key.lstrip("+").rpartition(".")[2] in _PATH_KEYS and value != "null" and not quoted
