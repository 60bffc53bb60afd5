"""The Lightning data module that registration's data sets share."""

from collections.abc import Sequence

from stnkit.data.loading import ItemData, Items


class PairData(ItemData):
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
        super().__init__(batch_size, evaluation_batch_size, workers, seed)
        self.splits = {"train": train, "validation": validation, "test": test}
        self.input_shape = (2, *size)

    def items(self, split: str) -> Items:
        return self.splits[split]
