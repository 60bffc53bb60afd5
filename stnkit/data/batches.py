"""Batches made on the device. Random numbers are drawn a whole pass at a time."""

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

# Launching a kernel takes longer than distorting a batch, so an accelerator makes many at once.
_PIXELS_AT_ONCE = 1 << 23


class DistortedPass:
    """One example for each image that `order` names: the same ones at every iteration.

    `order` is on the generator's device, which need not be the data's.
    """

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
        self.parameters = distortion.draw(len(order), data.images.shape[2:], generator).to(device)
        shape = (len(order), distortion.sources - 1)
        ahead = torch.randint(1, max(len(data), 2), shape, generator=generator, device=order.device)
        others = (order[:, None] + ahead) % len(data)
        self.index = torch.cat([order[:, None], others], 1).to(device)

    def __len__(self) -> int:
        return math.ceil(len(self.index) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches(0, len(self))

    def batches(self, start: int, stop: int) -> Iterator[Batch]:
        """Yield the batches numbered from `start` up to `stop`."""
        images, size = self.data.images, self.batch_size
        pixels = size * images.shape[1] * math.prod(self.distortion.canvas_size)
        at_once = 1 if images.is_cpu else max(1, _PIXELS_AT_ONCE // pixels)
        for first in range(start, stop, at_once):
            rows = slice(first * size, min(first + at_once, stop) * size)
            canvases = self.distortion.apply(images, self.index[rows], self.parameters[rows])
            labels = self.distortion.label(self.data.labels[self.index[rows]])
            yield from zip(canvases.split(size), labels.split(size), strict=True)


@dataclass
class TrainingStream:
    """Endless shuffled passes with fresh distortions, from batch number `start` on.

    A batch depends only on `seed`, `rank`, its number and the kind of device, whose own generator
    draws it. So resuming needs no saved state.
    """

    data: LabelledImages
    distortion: Distortion
    batch_size: int
    seed: int
    rank: int = 0
    start: int = 0

    def __iter__(self) -> Iterator[Batch]:
        count, device = len(self.data), self.data.images.device
        shuffles = math.ceil(self.batch_size / count)
        batches_per_pass = shuffles * count // self.batch_size
        first_pass, skipped = divmod(self.start, batches_per_pass)
        for number in itertools.count(first_pass):
            (seed,) = np.random.SeedSequence([self.seed, self.rank, number]).generate_state(1)
            generator = torch.Generator(device).manual_seed(int(seed))
            order = torch.cat(
                [torch.randperm(count, generator=generator, device=device) for _ in range(shuffles)]
            )
            examples = DistortedPass(self.data, order, self.distortion, self.batch_size, generator)
            yield from examples.batches(skipped, batches_per_pass)
            skipped = 0
