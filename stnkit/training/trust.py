"""Which code a stored config may run without the user's word.

Hydra calls whatever a `_target_` names, so a config is as dangerous as a pickle.
"""

import importlib
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path

from torch import optim

from stnkit.training.errors import RunError

# The classes that each of these lists in `__all__`. Whole names, and never a prefix: any function
# at all is reachable as an attribute of some stnkit module.
_OWN_PACKAGES = ("stnkit", "stnkit.nn", "stnkit.models", "stnkit.data", "stnkit.registration")
# The classes that each of these defines.
_OWN_TRAINING_MODULES = tuple(
    f"stnkit.training.{name}" for name in ("classification", "optimizers", "schedules")
)


def check_trust(settings: object, source: Path, trusted: bool) -> None:
    """Raise if building `settings` would run foreign code, unless the user has said to."""
    if not isinstance(trusted, bool):
        raise RunError(f"trusted must be true or false, got {trusted!r}")
    if not trusted and (foreign := sorted(set(_foreign_code(settings)))):
        raise RunError(
            f"{source} would run code from outside stnkit: {', '.join(map(ascii, foreign))}. "
            "Pass trusted=True if you trust its author."
        )


def _foreign_code(node: object) -> Iterator[str]:
    if isinstance(node, Mapping):
        if "_target_" in node and not _is_own(node["_target_"]):
            yield str(node["_target_"])
        yield from _foreign_code(list(node.values()))
    elif isinstance(node, list | tuple):
        for child in node:
            yield from _foreign_code(child)
    # An interpolation can create a target when it is resolved. Saved configs hold none.
    elif isinstance(node, str) and "${" in node:
        yield node
    elif not isinstance(node, str | int | float | None):
        yield type(node).__name__


def _is_own(target: object) -> bool:
    if not isinstance(target, str):
        return False
    package, _, name = target.rpartition(".")
    if package == "torch.optim":
        found = vars(optim).get(name)
        return inspect.isclass(found) and issubclass(found, optim.Optimizer)
    if package in _OWN_TRAINING_MODULES:
        found = vars(importlib.import_module(package)).get(name)
        return inspect.isclass(found) and found.__module__ == package
    if package in _OWN_PACKAGES:
        module = importlib.import_module(package)
        return name in module.__all__ and inspect.isclass(getattr(module, name))
    return target == "lightning.pytorch.Trainer"
