"""What `stnkit train` and `stnkit evaluate` need from a task, and the optimisation all share."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


class Task(LightningModule):
    """Trains `model` for `trainer.max_steps` steps. A subclass adds the steps and the metrics.

    Validation logs `val/loss` and `monitor`, with `batch_size` and `sync_dist=True`.

    Args:
        model: The network. Checkpoints rebuild it without the task.
        optimizer: Makes the optimiser from a list of parameter groups.
        schedule: Maps the share of the run done to a factor on every learning rate.
    """

    kind: ClassVar[str]
    """Stored in checkpoints, where it tells `stnkit predict` what the model's output means."""
    monitor: ClassVar[str]
    """The validation metric whose lowest value chooses `best.ckpt`."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: Callable[[list[dict[str, Any]]], Optimizer],
        schedule: Callable[[float], float],
    ) -> None:
        super().__init__()
        self.model = model
        self.make_optimizer = optimizer
        self.schedule = schedule

    def example_inputs(self, input_shape: Sequence[int]) -> tuple[Tensor, ...]:
        """Return the model's arguments for a batch of two, to try it before a run starts."""
        return (torch.zeros(2, *input_shape),)

    def build_optimizer(self) -> Optimizer:
        """Return a new optimiser. Each group's `name` labels its learning-rate curve."""
        return self.make_optimizer([{"name": "model", "params": list(self.model.parameters())}])

    def configure_optimizers(self) -> OptimizerLRScheduler:
        total = self.trainer.max_steps
        if total < 1:
            raise ValueError(f"trainer.max_steps must be at least 1 for the schedule, got {total}")
        optimizer = self.build_optimizer()
        # Read at the middle of each step, so that neither the first nor the last has a zero rate.
        scheduler = LambdaLR(optimizer, lambda step: self.schedule((step + 0.5) / total))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step", "name": "lr"},
        }
