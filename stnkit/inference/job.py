"""What `stnkit predict` hands to the code of a checkpoint's task."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Job:
    model: nn.Module
    """On `device`, in evaluation mode."""
    device: torch.device
    input_shape: tuple[int, ...]
    classes: list[str] | None
    config: dict[str, Any]
    """The config of the run that trained the model."""
    input: Path
    output_dir: Path
    """An empty folder. Its contents move to the user's once they are complete."""
    batch_size: int
    workers: int | None
    options: dict[str, Any]
    """Every key of `configs/predict.yaml`."""
    skipped: list[str] = field(default_factory=list)
    """A message for each file that could not be read. The command ends by failing with them."""
