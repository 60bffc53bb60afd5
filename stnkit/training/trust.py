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


def check_trust(settings: object, source: Path, trusted: bool, kind: type = object) -> None:
    """Raise if `settings` would build anything but known classes of `kind`, unless `trusted`."""
    if not isinstance(trusted, bool):
        raise RunError(f"trusted must be true or false, got {trusted!r}")
    if not trusted and (foreign := sorted(set(_foreign_code(settings, kind)))):
        raise RunError(
            f"{source} would run code from outside stnkit: {', '.join(map(ascii, foreign))}. "
            "Pass trusted=True if you trust its author."
        )


def _foreign_code(node: object, kind: type) -> Iterator[str]:
    if isinstance(node, Mapping):
        if "_target_" in node:
            found = _look_up(str(node["_target_"]))
            if not (inspect.isclass(found) and issubclass(found, kind)):
                yield str(node["_target_"])
        yield from _foreign_code(list(node.values()), kind)
    elif isinstance(node, list | tuple):
        for child in node:
            yield from _foreign_code(child, kind)
    # An interpolation can create a target when it is resolved. Saved configs hold none.
    elif isinstance(node, str) and "${" in node:
        yield node
    elif not isinstance(node, str | int | float | None):
        yield type(node).__name__


def _look_up(target: str) -> object:
    """Return what `target` names if that is known, importing nothing that the target chooses."""
    package, _, name = target.rpartition(".")
    if package in _OWN_PACKAGES:
        module = importlib.import_module(package)
        return getattr(module, name) if name in module.__all__ else None
    if package in _OWN_TRAINING_MODULES:
        found = vars(importlib.import_module(package)).get(name)
        return found if getattr(found, "__module__", None) == package else None
    if package == "torch.optim":
        return vars(optim).get(name)
    if target == "lightning.pytorch.Trainer":
        return importlib.import_module(package).Trainer
    return None
