"""Callbacks that fit Lightning's loop to a run counted in steps, and watch over it."""

import time
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm
from torch import Tensor

from stnkit.training.errors import Diverged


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


class LogAtTheTrueStep(Callback):
    """Lightning's counter for curves can be one off after a resume, by where the run was saved."""

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step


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
            self._check(trainer, "training", outputs["loss"])

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if "val/loss" in trainer.callback_metrics:
            self._check(trainer, "validation", trainer.callback_metrics["val/loss"])

    @staticmethod
    def _check(trainer: Trainer, kind: str, loss: Tensor) -> None:
        # Summed, so that no rank is left waiting for one that has stopped.
        own = loss.detach().to(trainer.strategy.root_device, copy=True)
        total = trainer.strategy.reduce(own, reduce_op="sum")
        if not total.isfinite():
            value = "NaN" if total.isnan() else "infinite"
            raise Diverged.at(f"The {kind} loss is {value}", trainer.global_step)


class EagerValidation(Callback):
    """Validates without `torch.compile`, which would compile again for each mode and batch size."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.compiler.set_stance("force_eager")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.compiler.set_stance("default")

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        torch.compiler.set_stance("default")


class Throughput(Callback):
    """Measures optimiser steps per second of wall time, validation and checkpoints included."""

    def __init__(self) -> None:
        self._earlier_seconds = 0.0
        self._start_time: float | None = None

    @property
    def seconds(self) -> float:
        """The time spent training so far, before a resume too."""
        running = 0.0 if self._start_time is None else time.perf_counter() - self._start_time
        return self._earlier_seconds + running

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_time = time.perf_counter()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.device.type != "cpu":
            torch.accelerator.synchronize(pl_module.device)
        self._earlier_seconds, self._start_time = self.seconds, None

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._earlier_seconds = state_dict["seconds"]
