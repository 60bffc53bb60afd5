"""What the commands print."""

import logging
import warnings
from collections.abc import Mapping


def print_metrics(metrics: Mapping[str, float | str]) -> None:
    width = max(map(len, metrics), default=0) + 2
    for name, value in metrics.items():
        print(f"{name:<{width}}{value if isinstance(value, str) else format(value, 'g')}")


def quieten_lightning() -> None:
    """Drop repeated lines, and notices that a user can do nothing about."""
    # It has a handler of its own, so Hydra's on the root logger would print every line again.
    logging.getLogger("lightning").propagate = False
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_news)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
    warnings.filterwarnings("ignore", message="The `srun` command is available")


def _is_news(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    return "Tip: " not in message and not message.startswith("TPU available: False")
