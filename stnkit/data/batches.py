"""Batches made on the device. Random numbers come from the CPU, a whole pass at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stnkit.data.distortions import Distortion
from stnkit.data.sources import LabelledImages

Batch = tuple[Tensor, Tensor]
"""Images and labels."""


class DistortedPass:
    """The images that `order` names, each under its own distortion: the same at every iteration."""

    def __init__(
        self,
        data: LabelledImages,
        order: Tensor,
        distortion: Distortion,
        batch_size: int,
        generator: torch.Generator,
    ) -> None:
        device = data.images.device
        self.data = data
        self.distortion = distortion
        self.batch_size = batch_size
        self.order = order.to(device)
        self.parameters = distortion.draw(len(order), data.images.shape[2:], generator).to(device)

    def __len__(self) -> int:
        return math.ceil(len(self.order) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.batch, range(len(self)))

    def batch(self, number: int) -> Batch:
        rows = slice(number * self.batch_size, (number + 1) * self.batch_size)
        chosen = self.data[self.order[rows]]
        return self.distortion.apply(chosen.images, self.parameters[rows]), chosen.labels


@dataclass
class TrainingStream:
    """Endless shuffled passes with fresh distortions, from batch number `start` on.

    A batch depends only on `seed`, `rank` and its number, so resuming needs no saved state.
    """

    data: LabelledImages
    distortion: Distortion
    batch_size: int
    seed: int
    rank: int = 0
    start: int = 0

    def __iter__(self) -> Iterator[Batch]:
        shuffles = math.ceil(self.batch_size / len(self.data))
        batches_per_pass = shuffles * len(self.data) // self.batch_size
        first_pass, skipped = divmod(self.start, batches_per_pass)
        for number in itertools.count(first_pass):
            (seed,) = np.random.SeedSequence([self.seed, self.rank, number]).generate_state(1)
            generator = torch.Generator().manual_seed(int(seed))
            order = torch.cat(
                [torch.randperm(len(self.data), generator=generator) for _ in range(shuffles)]
            )
            batches = DistortedPass(self.data, order, self.distortion, self.batch_size, generator)
            yield from map(batches.batch, range(skipped, batches_per_pass))
            skipped = 0
