"""The Lightning data module that registration's data sets share."""

from collections.abc import Sequence

from lightning.pytorch import LightningDataModule

from stnkit._settings import check_count
from stnkit.data.loading import (
    EvaluationBatches,
    Items,
    TrainingBatches,
    evaluation_loader,
    training_loader,
)


class PairData(LightningDataModule):
    """Batches from three data sets of `Pair`s.

    Args:
        size: The size of the working grid.
        batch_size: Pairs in a training batch, on each device.
        evaluation_batch_size: Pairs in a validation or test batch.
        workers: Processes that load pairs. By default one a core, up to 8.
        seed: Decides the training stream. Validation and test data do not depend on it.

    Attributes:
        input_shape: (2, *size) of one pair.
    """

    def __init__(
        self,
        train: Items,
        validation: Items,
        test: Items,
        size: Sequence[int],
        batch_size: int = 1,
        evaluation_batch_size: int = 1,
        workers: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.train, self.validation, self.test = train, validation, test
        self.input_shape = (2, *size)
        self.batch_size = check_count("batch_size", batch_size)
        self.evaluation_batch_size = check_count("evaluation_batch_size", evaluation_batch_size)
        self.workers = None if workers is None else check_count("workers", workers, minimum=0)
        self.seed = check_count("seed", seed, minimum=0)

    def train_dataloader(self) -> TrainingBatches:
        return training_loader(self.train, self.batch_size, self.seed, self.workers, self.trainer)

    def val_dataloader(self) -> EvaluationBatches:
        return self._in_order(self.validation)

    def test_dataloader(self) -> EvaluationBatches:
        return self._in_order(self.test)

    def _in_order(self, pairs: Items) -> EvaluationBatches:
        return evaluation_loader(pairs, self.evaluation_batch_size, self.workers, self.trainer)
