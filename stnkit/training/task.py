"""What every task shares: the optimiser, the schedule and the training step."""

from collections.abc import Callable
from typing import Any, ClassVar

from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.rank_zero import rank_zero_info
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from stnkit._settings import check_flag, check_number
from stnkit.nn.transformer import SpatialTransformer
from stnkit.training import replay
from stnkit.training.replay import ReplayedGradients, ReplayedOptimizer
from stnkit.training.replayable import find_obstacle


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
        replayed_steps: How many steps were replays.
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
        self._gradients: ReplayedGradients | None = None
        self._update: ReplayedOptimizer | None = None

    def training_loss(self, batch: Any) -> Tensor:
        """Return the scalar to minimise. A replay skips this code, so it must not log or count."""
        raise NotImplementedError

    def is_logging_step(self, step: int) -> bool:
        """Whether step number `step`, counted from 1, is one whose values are logged."""
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return bool(interval) and (step % interval == 0 or step == self.trainer.max_steps)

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

    def rate_factor(self, steps_done: int, total: int) -> float:
        # Read at the middle of each step, so that neither the first nor the last has a zero rate.
        return self.schedule((steps_done + 0.5) / total)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        total = self.trainer.max_steps
        if total < 1:
            raise ValueError(f"trainer.max_steps must be at least 1 for the schedule, got {total}")
        optimizer = self.build_optimizer()
        scheduler = LambdaLR(optimizer, lambda step: self.rate_factor(step, total))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step", "name": "lr"},
        }

    def on_train_start(self) -> None:
        self._gradients = self._update = None
        if not self.cuda_graph or (stream := replay.new_stream(self.device)) is None:
            return
        if obstacle := find_obstacle(self):
            _report(obstacle)
            return
        self._gradients = ReplayedGradients(self.training_loss, self.parameters(), stream)
        (optimizer,) = self.trainer.optimizers
        # Lightning clips inside the optimiser's own step.
        if ReplayedOptimizer.supports(optimizer) and not self.trainer.gradient_clip_val:
            self._update = ReplayedOptimizer(optimizer, stream)

    def training_step(self, batch: Any) -> Tensor:
        if self._gradients is None:
            loss = self.training_loss(batch)
        else:
            loss = self._replay(self._gradients, batch)
        # The progress bar reads a logged value back at once, which makes the host wait for the GPU.
        if self.is_logging_step(self.global_step + 1):
            self.log("train/loss", loss, prog_bar=True)
        return loss

    def _replay(self, gradients: ReplayedGradients, batch: Any) -> Tensor:
        known = gradients.obstacle
        loss = gradients(batch)
        self.replayed_steps += gradients.replayed
        if gradients.obstacle and not known:
            _report(gradients.obstacle)
        return loss

    # A replayed `training_step` has set the gradients already, so the next two have nothing to do.

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if self._gradients is None:
            super().optimizer_zero_grad(*args, **kwargs)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self._gradients is None:
            super().backward(loss, *args, **kwargs)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        if self._gradients is None or self._update is None:
            super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
            return
        optimizer_closure()
        (self._update if self._gradients.replayed else self._update.optimizer).step()

    def on_train_end(self) -> None:
        # The graphs hold the memory of a whole step.
        self._gradients = self._update = None


def _report(obstacle: str) -> None:
    rank_zero_info(f"Training without a CUDA graph, because {obstacle}.")
