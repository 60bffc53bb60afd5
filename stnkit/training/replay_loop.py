"""Puts the replayed step in the place of Lightning's own.

Lightning keeps the loop around the step: batches, schedules, callbacks, validation and checkpoints.
Its step has no public replacement that keeps the step count and the checkpoint's layout, and the
hooks inside it would take as long as the replay. So this swaps one method of a private class.
"""

from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.rank_zero import rank_zero_info
from torch import Tensor
from torch.optim import Optimizer

from stnkit.training import replay
from stnkit.training.replayable import find_obstacle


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
    loop = trainer.fit_loop.epoch_loop.automatic_optimization

    def forward(batch: Any) -> Tensor:
        with trainer.precision_plugin.train_step_context():
            return loss(batch)

    def clip() -> None:
        if trainer.gradient_clip_val:
            task.clip_gradients(
                optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm
            )

    step = replay.ReplayedStep(forward, list(task.parameters()), optimizer, stream, clip, _report)

    def run(optimizer: Optimizer, batch_idx: int, kwargs: Mapping[str, Any]) -> dict[str, Tensor]:
        loop.optim_progress.optimizer.step.increment_ready()
        value = step(kwargs["batch"])
        loop.optim_progress.optimizer.step.increment_completed()
        return {"loss": value}

    vars(loop)["run"] = run
    return step


def stop_replaying(task: LightningModule) -> None:
    vars(task.trainer.fit_loop.epoch_loop.automatic_optimization).pop("run", None)


def _report(obstacle: str) -> None:
    rank_zero_info(f"Training without a CUDA graph, because {obstacle}.")
