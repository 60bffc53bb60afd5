"""What every task shares: the optimiser, the schedule, the training step and logging."""

from collections.abc import Callable
from typing import Any, ClassVar

from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from stnkit._settings import check_flag, check_number
from stnkit.nn.views import name_transformers
from stnkit.training.replay import ReplayedStep
from stnkit.training.replay_loop import start_replaying, stop_replaying


class Task(LightningModule):
    """Minimises a subclass's `training_loss` for `trainer.max_steps` steps.

    A subclass adds validation, which logs `val/loss` and `monitor`.

    Args:
        model: The network to train.
        optimizer: Makes the optimiser from a list of parameter groups.
        schedule: Maps the share of the run done to a factor on every learning rate.
        localizer_lr_scale: The learning rate of every `SpatialTransformer`, relative to the rest.
        cuda_graph: Replay the step as a CUDA graph wherever that gives the same result.

    Attributes:
        replayed_steps: How many steps of the last finished `fit` were replays.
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
        localizer_lr_scale: float = 1.0,
        cuda_graph: bool = True,
    ) -> None:
        super().__init__()
        self.model = model
        self.make_optimizer = optimizer
        self.schedule = schedule
        self.localizer_lr_scale = check_number("localizer_lr_scale", localizer_lr_scale)
        self.cuda_graph = check_flag("cuda_graph", cuda_graph)
        self.replayed_steps = 0
        self._replayed: ReplayedStep | None = None

    def training_loss(self, batch: Any) -> Tensor:
        """Return the scalar to minimise. A replay skips this code, so it must not log or count."""
        raise NotImplementedError

    def sum_over_ranks(self, totals: Tensor) -> Tensor:
        if self.trainer.world_size > 1:
            totals = self.trainer.strategy.reduce(totals.to(self.device), reduce_op="sum")
        return totals

    def log_score(self, name: str, value: float, prog_bar: bool) -> None:
        """Log a value that is the same on every rank. Their mean could round it."""
        self.log(name, value, prog_bar=prog_bar, sync_dist=True, reduce_fx="max")

    def log_picture(self, tag: str, picture: Tensor) -> None:
        for logger in self.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(tag, picture, self.global_step - 1)

    def build_optimizer(self) -> Optimizer:
        """Return a new optimiser with the transformers' parameters in a group of their own."""
        localizing = {p for module in name_transformers(self.model) for p in module.parameters()}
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

    def rate_factor(self, steps_done: int, total: int) -> float:
        # Read at the middle of each step, so that neither the first nor the last has a zero rate.
        return self.schedule((steps_done + 0.5) / total)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        total = self.trainer.max_steps
        if total < 1:
            raise ValueError(f"trainer.max_steps must be at least 1 for the schedule, got {total}")
        optimizer = self.build_optimizer()
        if self.trainer.gradient_clip_val:
            # Under mixed precision a fused optimiser offers to unscale the gradients inside its
            # step, which is too late to clip them, and Lightning then refuses to.
            vars(optimizer)["_step_supports_amp_scaling"] = False
        scheduler = LambdaLR(optimizer, lambda step: self.rate_factor(step, total))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step", "name": "lr"},
        }

    def training_step(self, batch: Any) -> Tensor:
        return self.training_loss(batch)

    def on_train_start(self) -> None:
        if self.cuda_graph:
            self._replayed = start_replaying(self, self.training_loss)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer = self.trainer
        step, interval = trainer.global_step, trainer.log_every_n_steps  # type: ignore[attr-defined]
        due = bool(interval) and (step % interval == 0 or step == trainer.max_steps)
        # The progress bar reads a logged value back at once, which makes the host wait for the GPU.
        if due and (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            # Lightning has divided the loss by the number of batches in a step.
            loss = outputs["loss"] * trainer.accumulate_grad_batches
            self.log("train/loss", loss, prog_bar=True)

    def on_train_end(self) -> None:
        self.replayed_steps = self._replayed.replays if self._replayed else 0
        # The graph holds the memory of a whole step.
        self._replayed = None
        stop_replaying(self)
