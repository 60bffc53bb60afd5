"""The Lightning data module for distorted image sets."""

from pathlib import Path

import torch
from lightning.pytorch import LightningDataModule

from stnkit._settings import check_choice, check_count
from stnkit.data.batches import DistortedPass, TrainingStream
from stnkit.data.distortions import Distortion, check_distortion
from stnkit.data.sources import SOURCES, LabelledImages, Splits

_VALIDATION_SEED = 1
_TEST_SEED = 2


class DistortedImages(LightningDataModule):
    """A small image set that lives on the device and is distorted there, batch by batch.

    Args:
        source: `digits`, `mnist`, `fashion_mnist`, or `Splits` of your own.
        root: Where downloaded sources are kept.
        distortion: Makes each example from source images.
        batch_size: Images in a training batch, on each device.
        evaluation_batch_size: Images in a validation or test batch.
        evaluation_copies: Fixed distortions of each validation and test image.
        seed: Decides the training stream. Validation and test data do not depend on it.

    Attributes:
        input_shape: (C, H, W) of one distorted image.
        label_shape: () for one label an example, or (L,) for a sequence.
        num_classes: The number of values that a label can take.
    """

    def __init__(
        self,
        source: str | Splits,
        root: str | Path,
        distortion: Distortion,
        batch_size: int,
        evaluation_batch_size: int = 500,
        evaluation_copies: int = 1,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not isinstance(root, str | Path):
            raise TypeError(f"root must be a path, got {root!r}")
        self.distortion = check_distortion("distortion", distortion)
        self.batch_size = check_count("batch_size", batch_size)
        self.evaluation_batch_size = check_count("evaluation_batch_size", evaluation_batch_size)
        self.evaluation_copies = check_count("evaluation_copies", evaluation_copies)
        self.seed = check_count("seed", seed, minimum=0)
        # Read now and not in `setup`: the model is built from the shape and the class count.
        if not isinstance(source, Splits):
            source = SOURCES[check_choice("source", source, SOURCES)](Path(root).expanduser())
        self.splits = source
        trial = DistortedPass(source.train, torch.arange(1), distortion, 1, torch.Generator())
        images, labels = next(iter(trial))
        self.input_shape = tuple(images.shape[1:])
        self.label_shape = tuple(labels.shape[1:])
        self.num_classes = distortion.count_classes(source.num_classes)

    def train_dataloader(self) -> TrainingStream:
        stream = TrainingStream(
            self._on_device(self.splits.train), self.distortion, self.batch_size, self.seed
        )
        if self.trainer is not None:
            stream.rank = self.trainer.global_rank
            stream.start = self.trainer.global_step * self.trainer.accumulate_grad_batches
        return stream

    def val_dataloader(self) -> DistortedPass:
        return self._fixed_pass(self.splits.validation, _VALIDATION_SEED)

    def test_dataloader(self) -> DistortedPass:
        return self._fixed_pass(self.splits.test, _TEST_SEED)

    def _fixed_pass(self, data: LabelledImages, seed: int) -> DistortedPass:
        """Drawn on the CPU, and read whole by every rank, so that no setting changes it."""
        return DistortedPass(
            self._on_device(data),
            torch.arange(len(data)).repeat(self.evaluation_copies),
            self.distortion,
            self.evaluation_batch_size,
            torch.Generator().manual_seed(seed),
        )

    def _on_device(self, data: LabelledImages) -> LabelledImages:
        return data if self.trainer is None else data.to(self.trainer.strategy.root_device)
