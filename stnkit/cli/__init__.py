"""The `stnkit` command."""

from stnkit.cli.command import main

__all__ = ["main"]
