"""The classification task: loss, metrics and optimisation around any model."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from stnkit._settings import check_number
from stnkit.data.batches import Batch
from stnkit.nn.transformer import SpatialTransformer


class Classification(LightningModule):
    """Trains `model` by cross-entropy for `trainer.max_steps` steps.

    Args:
        model: Maps images to logits.
        optimizer: Makes the optimiser from a list of parameter groups.
        schedule: Maps the share of the run done to a factor on every learning rate.
        localizer_lr_scale: The learning rate of every `SpatialTransformer`, relative to the rest.
        label_smoothing: Applies to the training loss only.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Callable[[list[dict[str, Any]]], Optimizer],
        schedule: Callable[[float], float],
        localizer_lr_scale: float = 1.0,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.model = model
        self.make_optimizer = optimizer
        self.schedule = schedule
        self.localizer_lr_scale = check_number("localizer_lr_scale", localizer_lr_scale)
        self.label_smoothing = check_number("label_smoothing", label_smoothing, 0, 1)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        return logits

    def training_step(self, batch: Batch) -> Tensor:
        images, labels = batch
        loss = F.cross_entropy(self(images), labels, label_smoothing=self.label_smoothing)
        # The progress bar reads a logged value back at once, which makes the host wait for the GPU.
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        step = self.global_step + 1
        if interval and (step % interval == 0 or step == self.trainer.max_steps):
            self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Batch) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: Batch) -> None:
        self._evaluate("test", batch)

    def _evaluate(self, split: str, batch: Batch) -> None:
        images, labels = batch
        logits = self(images)
        error_percent = 100 * (logits.argmax(1) != labels).float().mean()
        options: dict[str, Any] = {"batch_size": len(labels), "sync_dist": True}
        self.log(f"{split}/loss", F.cross_entropy(logits, labels), **options)
        self.log(f"{split}/error_percent", error_percent, prog_bar=True, **options)

    def build_optimizer(self) -> Optimizer:
        """Return a new optimiser with the transformers' parameters in a group of their own."""
        localizing = {
            parameter
            for module in self.model.modules()
            if isinstance(module, SpatialTransformer)
            for parameter in module.parameters()
        }
        members = {
            "classifier": [p for p in self.model.parameters() if p not in localizing],
            "localizer": [p for p in self.model.parameters() if p in localizing],
        }
        optimizer = self.make_optimizer(
            [{"name": name, "params": group} for name, group in members.items() if group]
        )
        for group in optimizer.param_groups:
            if group["name"] == "localizer":
                group["lr"] = group["lr"] * self.localizer_lr_scale
        return optimizer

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
