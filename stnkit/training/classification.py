"""The classification task: loss and metrics around any model."""

from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from torch import Tensor

from stnkit._settings import check_number
from stnkit.data.batches import Batch
from stnkit.training.diagnostics import TransformerDiagnostics
from stnkit.training.task import Task


class Classification(Task):
    """Trains a model that maps images to logits, by cross-entropy.

    Logits are (N, classes) for labels (N,), or (N, classes, L) for sequences (N, L), whose error
    is counted per label.

    Args:
        label_smoothing: Applies to the training loss only.
        args: As in `Task`, like `kwargs`.
    """

    kind = "classification"
    monitor = "val/error_percent"

    def __init__(self, *args: Any, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.label_smoothing = check_number("label_smoothing", label_smoothing, 0, 1)
        self._tallies: list[Tensor] = []

    def configure_callbacks(self) -> list[Callback]:
        return [TransformerDiagnostics()]

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        return logits

    def training_loss(self, batch: Batch) -> Tensor:
        images, labels = batch
        return F.cross_entropy(self(images), labels, label_smoothing=self.label_smoothing)

    def tally(self, batch: Batch) -> Tensor:
        """Return a batch's summed loss, its number of errors and its number of labels."""
        images, labels = batch
        logits = self(images).float()
        losses = F.cross_entropy(logits, labels, reduction="none")
        wrong = logits.argmax(1) != labels
        return torch.stack([losses, wrong, torch.ones_like(losses)]).flatten(1).sum(1)

    @staticmethod
    def summarize(split: str, totals: Tensor) -> dict[str, float]:
        """Return the metrics of a whole split from the sum of its tallies."""
        loss, errors, count = totals.tolist()
        return {f"{split}/loss": loss / count, f"{split}/error_percent": 100 * errors / count}

    def validation_step(self, batch: Batch) -> None:
        self._tallies.append(self.tally(batch))

    def test_step(self, batch: Batch) -> None:
        self._tallies.append(self.tally(batch))

    def on_validation_epoch_end(self) -> None:
        self._log_split("val")

    def on_test_epoch_end(self) -> None:
        self._log_split("test")

    def _log_split(self, split: str) -> None:
        # Sums in float64 and one division: the same however the batches are shared among ranks.
        tallies = torch.stack([torch.zeros(3, device=self.device), *self._tallies])
        self._tallies.clear()
        totals = self.sum_over_ranks(tallies.cpu().double().sum(0))
        for name, value in self.summarize(split, totals).items():
            self.log_score(name, value, prog_bar=name.endswith("percent"))
