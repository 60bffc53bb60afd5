"""`hydra.main`, made to work on Python 3.14 and later."""

from argparse import Action, ArgumentParser
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import hydra

_add_argument = ArgumentParser.add_argument


def _add_with_help_as_text(parser: ArgumentParser, *names: str, **settings: Any) -> Action:
    """Hydra 1.3 gives one flag a lazy object for its help, and argparse takes only text."""
    if not isinstance(settings.get("help"), str | None):
        settings["help"] = str(settings["help"])
    return _add_argument(parser, *names, **settings)


def hydra_main(folder: str, name: str) -> Callable[[Callable[..., Any]], Callable[[], None]]:
    """A relative `folder` counts from the file of the decorated function."""

    def decorate(job: Callable[..., Any]) -> Callable[[], None]:
        main = hydra.main(folder, name, version_base="1.3")(job)
        return patch.object(ArgumentParser, "add_argument", _add_with_help_as_text)(main)

    return decorate
