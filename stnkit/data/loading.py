"""Batches from any map-style data set, the same for any number of workers and after a resume."""

import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import default_collate

from stnkit._settings import check_count, check_number
from stnkit._workers import load_in_workers

Order = tuple[Sequence[int], int]
"""The items of one batch, and the seed of whatever the data set draws while it loads them."""


class Items(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass
class _Batches:
    dataset: Items
    workers: int | None
    trainer: Trainer | None

    def _load_all(self, orders: Any) -> Iterator[Any]:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return load_in_workers(_Collate(self.dataset), orders, self.workers, pin_memory=on_gpu)


@dataclass
class _Collate:
    dataset: Items

    def __call__(self, order: Order) -> Any:
        indices, seed = order
        with isolate_rng(include_cuda=False):
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            return default_collate([self.dataset[index] for index in indices])


@dataclass
class TrainingBatches(_Batches):
    """Endless shuffled passes, which the ranks share out. Resuming needs no saved state."""

    batch_size: int
    seed: int

    def __iter__(self) -> Iterator[Any]:
        first, stride = 0, 1
        if (trainer := self.trainer) is not None:
            stride = trainer.world_size
            first = trainer.global_step * trainer.accumulate_grad_batches * stride
            first += trainer.global_rank
        return self._load_all(self._orders(first, stride))

    def _orders(self, first: int, stride: int) -> Iterator[Order]:
        count = len(self.dataset)
        shuffled_pass, shuffled = -1, np.arange(0)
        for batch in itertools.count(first, stride):
            indices = []
            for position in range(batch * self.batch_size, (batch + 1) * self.batch_size):
                number, place = divmod(position, count)
                if number != shuffled_pass:
                    shuffled_pass = number
                    shuffled = np.random.default_rng([self.seed, 0, number]).permutation(count)
                indices.append(int(shuffled[place]))
            yield indices, int(np.random.SeedSequence([self.seed, 1, batch]).generate_state(1)[0])


class EvaluationBatches(_Batches):
    """One pass in order. Ranks share out whole batches, so no item is counted twice."""

    def __init__(
        self, dataset: Items, workers: int | None, trainer: Trainer | None, batch_size: int
    ) -> None:
        super().__init__(dataset, workers, trainer)
        self.batch_size = batch_size
        self.numbers = range(math.ceil(len(dataset) / batch_size))
        # A rank with no batch would miss the sum at the end, so then each rank reads them all.
        if trainer is not None and len(self.numbers) >= trainer.world_size:
            self.numbers = self.numbers[trainer.global_rank :: trainer.world_size]

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Any]:
        everything, size = range(len(self.dataset)), self.batch_size
        return self._load_all([(everything[n * size : (n + 1) * size], n) for n in self.numbers])


class ItemData(LightningDataModule, ABC):
    """Loads three map-style data sets: `train`, `validation` and `test`."""

    def __init__(
        self, batch_size: int, evaluation_batch_size: int, workers: int | None, seed: int
    ) -> None:
        super().__init__()
        self.batch_size = check_count("batch_size", batch_size)
        self.evaluation_batch_size = check_count("evaluation_batch_size", evaluation_batch_size)
        self.workers = None if workers is None else check_count("workers", workers, minimum=0)
        self.seed = check_count("seed", seed, minimum=0)

    @abstractmethod
    def items(self, split: str) -> Items:
        """Return that split's items, ready to be collated."""

    def train_dataloader(self) -> TrainingBatches:
        items = self.items("train")
        return TrainingBatches(items, self.workers, self.trainer, self.batch_size, self.seed)

    def val_dataloader(self) -> EvaluationBatches:
        return self._one_pass("validation")

    def test_dataloader(self) -> EvaluationBatches:
        return self._one_pass("test")

    def _one_pass(self, split: str) -> EvaluationBatches:
        items = self.items(split)
        return EvaluationBatches(items, self.workers, self.trainer, self.evaluation_batch_size)


def held_out_count(split: str, fraction: float, total: int, needed: bool = True) -> int:
    """How many of `total` items go to a split: at least one, unless `fraction` is 0."""
    if check_number(f"{split}_fraction", fraction, 0, 1):
        return max(1, round(fraction * total))
    if needed:
        raise ValueError(f"{split}_fraction must be above 0 when there is no other {split} data")
    return 0
