"""Callbacks that fit Lightning's loop to a run counted in steps, and watch over it."""

import time
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm
from torch import Tensor

from stnkit.training.errors import RunError


class StepProgressBar(TQDMProgressBar):
    """One bar over the whole run: the training stream has no epochs."""

    @property
    def total_train_batches(self) -> int:
        return self.trainer.max_steps * self.trainer.accumulate_grad_batches

    def on_train_epoch_start(self, trainer: Trainer, *args: Any) -> None:
        super().on_train_epoch_start(trainer, *args)
        self.train_progress_bar.set_description("Training")

    def init_validation_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        metrics = super().get_metrics(trainer, pl_module)
        metrics.pop("v_num", None)
        return metrics


class ValidateLastStep(Callback):
    """Validates, and so saves, the final weights when the run ends between two validations."""

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning validates before it obeys this.


class StopOnNonFiniteLoss(Callback):
    """Stops a diverged run before it can replace a good checkpoint.

    NaN stays in the weights, so a look at each logging step finds it without a wait for the GPU
    at every step.
    """

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *args: Any, **kwargs: Any
    ) -> None:
        interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if interval and trainer.global_step % interval == 0 and isinstance(outputs, Mapping):
            self._check("training", outputs["loss"], trainer.global_step)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if "val/loss" in trainer.callback_metrics:
            self._check("validation", trainer.callback_metrics["val/loss"], trainer.global_step)

    @staticmethod
    def _check(kind: str, loss: Tensor, step: int) -> None:
        if not loss.isfinite():
            value = "NaN" if loss.isnan() else "infinite"
            raise RunError(
                f"The {kind} loss is {value} at step {step}, so training stopped. "
                "Earlier checkpoints are kept. Try a lower optimizer.lr."
            )


class Throughput(Callback):
    """Measures optimiser steps per second of wall time, validation and checkpoints included."""

    def __init__(self) -> None:
        self.steps_per_second = 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._first_step = trainer.global_step
        self._start_time = time.perf_counter()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.device.type != "cpu":
            torch.accelerator.synchronize(pl_module.device)
        seconds = time.perf_counter() - self._start_time
        self.steps_per_second = (trainer.global_step - self._first_step) / seconds
