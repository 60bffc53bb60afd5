"""What each transformer of a model does with one fixed batch, recorded at every validation."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from stnkit.nn import SpatialTransformer, View, find_views
from stnkit.training.pictures import grid_picture, mean_picture, region_picture

_PICTURED_IMAGES = 8
# A healthy transformer that frames a digit in a corner reads well under half its samples outside.
_OFF_IMAGE_LIMIT_PERCENT = 75


class OffImageWarning(UserWarning):
    """A transformer reads mostly padding, from which no gradient leads back to the image."""


class TransformerDiagnostics(Callback):
    """Logs figures and pictures for each head and step, and warns of one that leaves the image.

    It needs a `Task` whose batches start with the model's input. The fixed batch is the first of
    validation. The gradient norm is that of the training batch, at each logging step.
    """

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not (task.is_logging_batch(batch_idx) and trainer.is_global_zero and trainer.loggers):
            return
        for name, module in task.model.named_modules():
            if isinstance(module, SpatialTransformer):
                gradients = [p.grad for p in module.parameters() if p.grad is not None]
                norm = torch.nn.utils.get_total_norm(gradients)
                _log(trainer, name or "transformer", {"gradient_norm": norm})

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
                _show(trainer, f"{view.name}/means", mean_picture(view, classes))
        for view in examples:
            if view.input.ndim == 4:
                _show(trainer, f"{view.name}/regions", region_picture(view))
                _show(trainer, f"{view.name}/grid", grid_picture(view))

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
        determinants = view.transform.determinants(size)
        figures["folded_percent"] = 100 * (determinants <= 0).float()
        # A point beyond a projective map's horizon is infinitely far.
        figures["determinant"] = determinants[determinants.isfinite()]
    return {name: values.mean() for name, values in figures.items()}


def _log(trainer: Trainer, prefix: str, figures: Mapping[str, Tensor]) -> None:
    scalars = {f"{prefix}/{name}": value.item() for name, value in figures.items()}
    for logger in trainer.loggers:
        logger.log_metrics(scalars, trainer.global_step - 1)


def _show(trainer: Trainer, tag: str, picture: Tensor) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger):
            logger.experiment.add_image(tag, picture, trainer.global_step - 1)
