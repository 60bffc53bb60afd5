"""Decides whether a replay of one training step would do what running it again does.

A replay repeats kernels and skips Python. Nothing can prove that unknown code keeps no counter and
draws no number on the host, so all code that takes part must be known, or vouch for itself with the
class attribute `replayable = True`.
"""

import functools
import inspect
from collections.abc import Iterator

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch import callbacks as lightning_callbacks
from lightning.pytorch.plugins import DoublePrecision, MixedPrecision, Precision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import nn
from torch.optim import LBFGS

_KNOWN_CODE = ("stnkit.", "torch.nn.", "torch.optim.", "torchvision.models.", "torchvision.ops.")
_WATCHING_CALLBACKS = (
    lightning_callbacks.DeviceStatsMonitor,
    lightning_callbacks.EarlyStopping,
    lightning_callbacks.LearningRateMonitor,
    lightning_callbacks.ModelCheckpoint,
    lightning_callbacks.ModelSummary,
    lightning_callbacks.RichModelSummary,
    lightning_callbacks.RichProgressBar,
    lightning_callbacks.Timer,
    lightning_callbacks.TQDMProgressBar,
)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# Lightning calls these from inside its step, which a replay takes the place of.
_STEP_HOOKS = (
    "training_step",
    "backward",
    "configure_gradient_clipping",
    "optimizer_step",
    "optimizer_zero_grad",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
)
_BASES = ("lightning.", "stnkit.training.task")


def find_obstacle(task: LightningModule) -> str | None:
    """Return the first reason against replaying this task's step under its trainer, or None."""
    return next(_trainer_obstacles(task.trainer), None) or next(module_obstacles(task), None)


def _trainer_obstacles(trainer: Trainer) -> Iterator[str]:
    if type(trainer.strategy) is not SingleDeviceStrategy:
        yield f"the strategy is {type(trainer.strategy).__name__}"
    if trainer.accumulate_grad_batches != 1:
        yield "gradients are accumulated"
    plugin = trainer.precision_plugin
    if type(plugin) not in (Precision, MixedPrecision, DoublePrecision) or getattr(
        plugin, "scaler", None
    ):
        yield f"the precision is {trainer.precision}"
    if trainer._detect_anomaly:
        yield "anomaly detection is on"
    for optimizer in trainer.optimizers:
        if isinstance(optimizer, LBFGS):
            yield "LBFGS evaluates the loss several times in a step"
        elif not _is_known(type(optimizer)):
            yield _unvouched(type(optimizer))
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if type(callback) not in _WATCHING_CALLBACKS and not _is_known(type(callback)):
            yield _unvouched(type(callback))
    for owner in (trainer.lightning_module, *trainer.callbacks):  # type: ignore[attr-defined]
        for name in _STEP_HOOKS:
            if hasattr(owner, name) and not getattr(owner, name).__module__.startswith(_BASES):
                yield f"{type(owner).__name__} has its own `{name}`"


def module_obstacles(root: nn.Module) -> Iterator[str]:
    """Yield what a replay would miss in this module and those inside it."""
    if any(getattr(nn.modules.module, f"_global{hooks}") for hooks in _HOOKS):
        yield "there are global module hooks"
    for name, module in root.named_modules():
        if module._compiled_call_impl is not None or hasattr(module, "_orig_mod"):
            yield "the model is compiled"
        if not _is_known(type(module)):
            yield _unvouched(type(module))
        if any(getattr(module, hooks) for hooks in _HOOKS):
            yield f"{name or 'the task'} has hooks"
        # The root's own functions make the optimiser and the schedule, outside the step.
        if module is not root and not _vouches(type(module)):
            for key, value in vars(module).items():
                if _is_unknown_function(value):
                    yield f"{name}.{key} is a function from outside torch and stnkit"
    for name, parameter in root.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            yield f"{name} has hooks"


def _vouches(kind: type) -> bool:
    # Not inherited: a subclass has code of its own.
    return vars(kind).get("replayable") is True


def _is_known(kind: type) -> bool:
    return _vouches(kind) or kind.__module__.startswith(_KNOWN_CODE)


def _is_unknown_function(value: object) -> bool:
    if isinstance(value, functools.partial):
        value = value.func
    if not callable(value) or inspect.isclass(value) or inspect.isbuiltin(value):
        return False
    return not getattr(value, "__module__", "").startswith(_KNOWN_CODE)


def _unvouched(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__} does not declare `replayable = True`"
