"""Unsupervised registration of images and volumes.

The classes load on first use, because they import Lightning and `stnkit predict` does not need it.
"""

from importlib import import_module
from typing import Any

_MODULES = {"GeneratedPairs": "generated", "Registration": "task", "ScanPairs": "folders"}

__all__ = ["GeneratedPairs", "Registration", "ScanPairs"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
