"""What each transformer of a model does with one fixed batch, recorded at every validation."""

import warnings
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor, nn

from stnkit.nn.transformer import SpatialTransformer
from stnkit.training.pictures import region_picture

_PICTURED_IMAGES = 16
# A healthy transformer that frames a digit in a corner reads well under half its samples outside.
_OFF_IMAGE_LIMIT_PERCENT = 75


class OffImageWarning(UserWarning):
    """A transformer reads mostly padding, from which no gradient leads back to the image."""


class TransformerDiagnostics(Callback):
    """Logs the sampled regions and the share of samples off the image, and warns if it is high."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if batch_idx > 0 or trainer.sanity_checking or not trainer.is_global_zero:
            return
        with trainer.precision_plugin.forward_context():
            for name, (transformer, images) in _transformer_inputs(pl_module, batch[0]).items():
                self._measure(trainer, name, transformer, images)
                if images.ndim == 4:
                    self._draw(trainer, name, transformer, images[:_PICTURED_IMAGES])

    def _measure(
        self, trainer: Trainer, name: str, transformer: SpatialTransformer, images: Tensor
    ) -> None:
        grid = transformer.localize(images).grid(transformer.size)
        percent = 100 * (grid.abs() > 1).any(-1).float().mean().item()
        for logger in trainer.loggers:
            logger.log_metrics({f"{name}/off_image_percent": percent}, trainer.global_step - 1)
        if percent > _OFF_IMAGE_LIMIT_PERCENT and name not in self._warned:
            self._warned.add(name)
            warnings.warn(
                f"The spatial transformer '{name}' has slid off the image: at step "
                f"{trainer.global_step}, {percent:.0f}% of its samples fall outside, where the "
                "gradient is zero. Lower the localizer's learning rate (task.localizer_lr_scale).",
                OffImageWarning,
                stacklevel=1,
            )

    @staticmethod
    def _draw(trainer: Trainer, name: str, transformer: SpatialTransformer, images: Tensor) -> None:
        transform = transformer.localize(images)
        warped = transformer.sample(images, transform).nan_to_num()
        picture = region_picture(images, transform, warped, transformer.align_corners)
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(f"{name}/regions", picture, trainer.global_step - 1)


def _transformer_inputs(
    task: nn.Module, images: Tensor
) -> dict[str, tuple[SpatialTransformer, Tensor]]:
    """Return each transformer by name, with the tensor that it receives, image or features."""
    names = {
        module: name.removeprefix("model.")
        for name, module in task.named_modules()
        if isinstance(module, SpatialTransformer)
    }
    found = {}

    def record(module: SpatialTransformer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        found[names[module]] = (module, args[0] if args else kwargs["input"])

    hooks = [module.register_forward_pre_hook(record, with_kwargs=True) for module in names]
    try:
        if hooks:
            task(images)
    finally:
        for hook in hooks:
            hook.remove()
    return found
