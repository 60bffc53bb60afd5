"""What each transformer of a model does with one fixed batch, recorded at every validation."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor, nn

from stnkit.nn.transforms import folded_percent
from stnkit.nn.views import View, find_views, name_transformers
from stnkit.training.pictures import grid_picture, mean_picture, region_picture

_PICTURED_IMAGES = 8
# A healthy transformer that frames a digit in a corner reads well under half its samples outside.
_OFF_IMAGE_LIMIT_PERCENT = 75


class OffImageWarning(UserWarning):
    """A transformer reads mostly padding, from which no gradient leads back to the image."""


class TransformerDiagnostics(Callback):
    """Logs figures and pictures for each head and step, and warns of one that leaves the image.

    It needs a `Task` whose batches are images and labels. The fixed batch is the first of
    validation.
    """

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        task: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if batch_idx > 0 or trainer.sanity_checking or not trainer.is_global_zero:
            return
        images, labels, *_ = batch
        with trainer.precision_plugin.forward_context():
            views = find_views(task.model, images)
            examples = find_views(task.model, images[:_PICTURED_IMAGES])
        for view in views:
            figures = measure(view)
            _log(trainer, view.name, figures)
            self._warn_once(view.name, figures["off_image_percent"].item(), trainer.global_step)
            if view.input.ndim == 4:
                classes = labels if labels.shape == view.input.shape[:1] else None
                task.log_picture(f"{view.name}/means", mean_picture(view, classes))
        for view in examples:
            if view.input.ndim == 4:
                task.log_picture(f"{view.name}/regions", region_picture(view))
                task.log_picture(f"{view.name}/grid", grid_picture(view))
        # With gradients, a whole validation batch might not fit where a training batch does.
        count = getattr(trainer.datamodule, "batch_size", _PICTURED_IMAGES)  # type: ignore[attr-defined]
        for name, norm in gradient_norms(task, [part[:count] for part in batch]).items():
            _log(trainer, name, {"gradient_norm": norm})

    def _warn_once(self, name: str, percent: float, step: int) -> None:
        if percent > _OFF_IMAGE_LIMIT_PERCENT and name not in self._warned:
            self._warned.add(name)
            warnings.warn(
                f"The spatial transformer '{name}' has slid off the image: at step {step}, "
                f"{percent:.0f}% of its samples fall outside, where the gradient is zero. Lower "
                "the localizer's learning rate (task.localizer_lr_scale), or bound the transform.",
                OffImageWarning,
                stacklevel=1,
            )


def measure(view: View) -> dict[str, Tensor]:
    """Return the share of samples off the input, the share of folded cells, and their mean area."""
    size = view.output.shape[2:]
    figures = {"off_image_percent": 100 * (view.transform.grid(size).abs() > 1).any(-1).float()}
    if min(size) > 1:
        figures["folded_percent"] = folded_percent(view.transform, size)
        determinants = view.transform.determinants(size)
        # A point beyond a projective map's horizon is infinitely far.
        figures["determinant"] = determinants[determinants.isfinite()]
    return {name: values.mean() for name, values in figures.items()}


@torch.inference_mode(False)
@torch.enable_grad()
def gradient_norms(task: Any, batch: Sequence[Tensor]) -> dict[str, Tensor]:
    """Return the norm of the training loss's gradient by each transformer. No `grad` changes."""
    weights = {
        name: found
        for module, name in name_transformers(task.model).items()
        if (found := [weight for weight in module.parameters() if weight.requires_grad])
    }
    if not weights:
        return {}
    # cuDNN's recurrent layers have no backward in evaluation mode.
    recurrent = any(isinstance(module, nn.RNNBase) for module in task.model.modules())
    with (
        torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext(),
        task.trainer.precision_plugin.forward_context(),
    ):
        loss = task.training_loss([part.clone() for part in batch])
    flat = [weight for group in weights.values() for weight in group]
    gradients = dict(
        zip(flat, torch.autograd.grad(loss, flat, materialize_grads=True), strict=True)
    )
    return {
        name: nn.utils.get_total_norm([gradients[weight] for weight in group])
        for name, group in weights.items()
    }


def _log(trainer: Trainer, prefix: str, figures: Mapping[str, Tensor]) -> None:
    scalars = {f"{prefix}/{name}": value.item() for name, value in figures.items()}
    for logger in trainer.loggers:
        logger.log_metrics(scalars, trainer.global_step - 1)
