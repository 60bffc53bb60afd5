"""Puts the replayed step in the place of Lightning's own.

Lightning's loop takes the host as long as a replay takes the GPU, and has no public way to replace
a part of it. So this swaps two methods of its private classes: the step, and the advance to the
next batch. Logging, validation and checkpoints stay Lightning's.
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.rank_zero import rank_zero_info
from torch import Tensor
from torch.optim import Optimizer

from stnkit.training import replay
from stnkit.training.replayable import find_obstacle

# The progress bar and the handling of signals get a turn at least this often.
_LONGEST_STRIDE = 50
_LONGEST_SILENCE_S = 0.1
_BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


def start_replaying(
    task: LightningModule, loss: Callable[[Any], Tensor]
) -> replay.ReplayedStep | None:
    """Replay `loss` and the optimiser until `stop_replaying`, if that changes no result."""
    trainer = task.trainer
    stream = replay.new_stream(task.device)
    if stream is None:
        return None
    if obstacle := find_obstacle(task):
        _report(obstacle)
        return None
    (optimizer,) = trainer.optimizers

    def forward(batch: Any) -> Tensor:
        with trainer.precision_plugin.train_step_context():
            return loss(batch)

    def clip() -> None:
        if limit := trainer.gradient_clip_val:
            task.clip_gradients(optimizer, limit, trainer.gradient_clip_algorithm)

    step = replay.ReplayedStep(forward, list(task.parameters()), optimizer, stream, clip, _report)
    shortcut, loop = _Shortcut(trainer, step), trainer.fit_loop.epoch_loop
    vars(loop.automatic_optimization)["run"] = shortcut.run
    vars(loop)["advance"] = shortcut.advance
    return step


def stop_replaying(task: LightningModule) -> None:
    loop = task.trainer.fit_loop.epoch_loop
    vars(loop.automatic_optimization).pop("run", None)
    vars(loop).pop("advance", None)


class _Shortcut:
    def __init__(self, trainer: Trainer, step: replay.ReplayedStep) -> None:
        self.trainer = trainer
        self.step = step
        self.loop = trainer.fit_loop.epoch_loop
        self.stride = _stride(trainer)

    def run(self, optimizer: Optimizer, number: int, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {"loss": self._take_step(kwargs["batch"])}

    def advance(self, batches: Any) -> None:
        """Take the steps that nothing is waiting for, then the next one in Lightning's way."""
        trainer, loop = self.trainer, self.loop
        done = trainer.global_step
        quiet = min(self.stride - done % self.stride, trainer.max_steps - done) - 1
        deadline = time.monotonic() + _LONGEST_SILENCE_S
        for number in range(quiet if self.step.replays else 0):
            batch = trainer.precision_plugin.convert_input(next(batches)[0])
            batch = move_data_to_device(batch, trainer.strategy.root_device)
            if number == 0:
                # A callback that has just saved on a signal stops the run here.
                for callback in trainer.callbacks:  # type: ignore[attr-defined]
                    callback.on_train_batch_start(trainer, trainer.lightning_module, batch, done)
            self._take_step(batch)
            loop.batch_progress.increment_by(1)
            loop.update_lr_schedulers("step", update_plateau_schedulers=False)
            loop._batches_that_stepped += 1
            if time.monotonic() > deadline:
                break
        type(loop).advance(loop, batches)

    def _take_step(self, batch: Any) -> Tensor:
        loss = self.step(batch)
        self.loop.automatic_optimization.optim_progress.optimizer.step.increment_by(1)
        return loss


def _stride(trainer: Any) -> int:
    """Return how many steps may pass between two that the hooks see.

    It is 1 unless all of them are stnkit's, which act only at logging and validation steps.
    """
    watchers = [trainer.lightning_module, *trainer.callbacks]
    sources = [trainer.lightning_module, *filter(None, [trainer.datamodule])]
    if (
        trainer.num_training_batches == math.inf
        # Validation is counted in batches, and a run may once have accumulated them.
        and trainer.fit_loop.total_batch_idx + 1 == trainer.global_step
        and isinstance(trainer.val_check_interval, int)
        and trainer.check_val_every_n_epoch is None
        and all(
            type(watcher) is LearningRateMonitor or type(watcher).__module__.startswith("stnkit.")
            for watcher in watchers
        )
        and not any(is_overridden(hook, source) for hook in _BATCH_HOOKS for source in sources)
    ):
        return math.gcd(_LONGEST_STRIDE, trainer.log_every_n_steps, trainer.val_check_interval)
    return 1


def _report(obstacle: str) -> None:
    rank_zero_info(f"Training without a CUDA graph, because {obstacle}.")
