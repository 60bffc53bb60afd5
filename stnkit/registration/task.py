"""The registration task: no labels are needed to train, only to score."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torchvision.utils import make_grid

from stnkit._settings import check_choice, check_count, check_number
from stnkit.functional import grid_sample
from stnkit.models.registration_net import Alignment
from stnkit.nn.transforms import folded_percent
from stnkit.registration import measures
from stnkit.registration.placement import Pair
from stnkit.training.task import Task

# The two similarities differ in scale, and so does the weight that suits each.
_DEFAULT_SMOOTHNESS = {"mse": 0.05, "correlation": 1.0}
_METRICS = (
    *("loss", "mse_before", "mse", "correlation_before", "correlation"),
    *("dice_before", "dice", "folded_percent"),
)
_PICTURED_PAIRS = 4


class Registration(Task):
    """Trains a model with a method `align(pairs) -> Alignment` to make two images alike.

    Args:
        similarity: `mse`, or `correlation` for images whose contrast differs.
        smoothness: The weight of the fields' roughness. By default, what suits `similarity`.
        window: The odd side of the local correlation's windows, in pixels of the working grid.
        args: As in `Task`, like `kwargs`.
    """

    kind = "registration"
    monitor = "val/loss"

    def __init__(
        self,
        *args: Any,
        similarity: str = "correlation",
        smoothness: float | None = None,
        window: int = measures.DEFAULT_WINDOW,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if not callable(getattr(self.model, "align", None)):
            raise ValueError(
                "registration needs a model with an `align` method, as from "
                f"experiment=registration, got {type(self.model).__name__}"
            )
        self.similarity = check_choice("similarity", similarity, _DEFAULT_SMOOTHNESS)
        self.smoothness = check_number(
            "smoothness", _DEFAULT_SMOOTHNESS[similarity] if smoothness is None else smoothness
        )
        if check_count("window", window, 3) % 2 == 0:
            raise ValueError(f"window must be odd, got {window}")
        self.window = window
        self._scores: dict[str, list[Tensor]] = defaultdict(list)

    def _align(self, batch: Pair) -> Alignment:
        model: Any = self.model
        alignment: Alignment = model.align(batch.images)
        return alignment

    def _losses(self, batch: Pair, alignment: Alignment) -> Tensor:
        fixed = batch.images.chunk(2, 1)[1]
        if self.similarity == "mse":
            losses = measures.mean_squared_error(alignment.warped, fixed)
        else:
            losses = 1 - measures.local_correlation(alignment.warped, fixed, self.window)
        for field in alignment.fields:
            losses = losses + self.smoothness * measures.roughness(field, batch.extents)
        return losses

    def training_loss(self, batch: Pair) -> Tensor:
        return self._losses(batch, self._align(batch)).mean()

    def validation_step(self, batch: Pair, batch_idx: int) -> None:
        warped = self._score(batch)
        if batch_idx == 0 and self.trainer.is_global_zero:
            self.log_picture("val/pairs", _picture(batch.images, warped))

    def test_step(self, batch: Pair) -> None:
        self._score(batch)

    def _score(self, batch: Pair) -> Tensor:
        alignment, size = self._align(batch), batch.images.shape[2:]
        moving, fixed = batch.labels.chunk(2, 1)
        moved = grid_sample(moving, alignment.transform.grid(size), "nearest", "border")
        labelled = fixed.flatten(1).any(1)
        scores = {
            "loss": self._losses(batch, alignment),
            **measures.similarities(batch.images, alignment.warped, self.window),
            "dice_before": measures.dice(moving, fixed)[labelled],
            "dice": measures.dice(moved, fixed)[labelled],
            "folded_percent": folded_percent(alignment.transform, size),
        }
        for name, values in scores.items():
            self._scores[name].append(values.cpu().double())
        return alignment.warped

    def on_validation_epoch_end(self) -> None:
        self._log_split("val")

    def on_test_epoch_end(self) -> None:
        self._log_split("test")

    def _log_split(self, split: str) -> None:
        scores = [torch.cat([torch.empty(0), *self._scores.pop(name, [])]) for name in _METRICS]
        totals = torch.tensor([[s.sum().item(), len(s)] for s in scores], dtype=torch.float64)
        totals = self.sum_over_ranks(totals)
        for name, (total, count) in zip(_METRICS, totals.tolist(), strict=True):
            if count:
                self.log_score(f"{split}/{name}", total / count, prog_bar=name == "dice")


def _picture(pairs: Tensor, warped: Tensor) -> Tensor:
    """A row for each pair: moving, warped, fixed, and the difference before and after."""
    moving, fixed = pairs[:_PICTURED_PAIRS].chunk(2, 1)
    warped = warped[:_PICTURED_PAIRS].nan_to_num()
    differences = [(image - fixed + 1) / 2 for image in (moving, warped)]
    panels = torch.stack([moving, warped, fixed, *differences], 1).flatten(0, 1)[:, :1]
    if panels.ndim == 5:
        panels = panels[:, :, panels.shape[2] // 2]
    sheet: Tensor = make_grid(panels.float().cpu().clamp(0, 1), nrow=5, pad_value=1)
    return sheet
