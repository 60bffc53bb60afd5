"""Pairs of random shapes with labels, for trying registration with no data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stnkit._settings import check_count, check_counts, check_number
from stnkit.functional import grid_sample, resize
from stnkit.nn import Affine, Diffeomorphic
from stnkit.registration.pairs import PairData
from stnkit.registration.placement import Pair

_REGIONS = 5
_SHAPE_LATTICE = 5
_BEND_LATTICE = 4
_FLOW_SIDE = 16
_SHARPNESS = 5
_NOISE = 0.01
_VALIDATION_SEED = 1 << 20
_TEST_SEED = 2 << 20


class GeneratedPairs(PairData):
    """Each pair shows new shapes twice, under a random affine map and a random flow.

    Args:
        size: (H, W) or (D, H, W).
        affine: The standard deviation of each parameter of the affine map.
        bend: That of the flow's velocity, in normalized units.
        evaluation_pairs: How many fixed pairs there are for validation, and for the test.
        options: As for `PairData`.
    """

    def __init__(
        self,
        size: Sequence[int],
        affine: float = 0.04,
        bend: float = 0.08,
        evaluation_pairs: int = 64,
        **options: Any,
    ) -> None:
        size = check_counts("size", size)
        if len(size) not in (2, 3):
            raise ValueError(f"size must have 2 or 3 lengths, got {list(size)}")
        shapes = Shapes(size, check_number("affine", affine), check_number("bend", bend))
        count = check_count("evaluation_pairs", evaluation_pairs)
        splits = (_Drawn(shapes, count, seed) for seed in (None, _VALIDATION_SEED, _TEST_SEED))
        train, validation, test = splits
        super().__init__(train, validation, test, size, **options)


class Shapes:
    """Draws one pair at each call."""

    def __init__(self, size: Sequence[int], affine: float, bend: float) -> None:
        self.size, self.rank = tuple(size), len(size)
        self.affine, self.bend = affine, bend
        self.matrices = Affine(self.rank)
        self.flows = Diffeomorphic(_FLOW_SIDE, self.rank, steps=4)

    def __call__(self, generator: torch.Generator | None = None) -> Pair:
        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator)

        rank = self.rank
        strengths = normal(1, _REGIONS, *[_SHAPE_LATTICE] * rank)
        # The second row stays zero: the fixed image is the shapes as drawn.
        moves = torch.tensor([1.0, 0.0])[:, None]
        velocity = resize(normal(1, rank, *[_BEND_LATTICE] * rank), _FLOW_SIDE, "bicubic")
        matrix = self.matrices(moves * self.affine * normal(1, self.matrices.num_parameters))
        flow = self.flows(moves * self.bend * velocity.flatten(1))
        strengths = grid_sample(strengths, (matrix @ flow).grid(self.size), "bicubic", "border")
        labels = strengths.max(1).indices
        # Soft edges, as a camera or a scanner gives.
        shades = torch.linspace(0, 1, _REGIONS).reshape(-1, *[1] * rank)
        images = ((_SHARPNESS * strengths).softmax(1) * shades).sum(1)
        images += _NOISE * normal(*labels.shape)
        return Pair(images.clamp(0, 1), labels.int(), torch.tensor(self.size[::-1]).float())


@dataclass
class _Drawn:
    shapes: Shapes
    count: int
    first_seed: int | None
    """None draws from torch's own generator, which the loader seeds anew for each batch."""

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Pair:
        if self.first_seed is None:
            return self.shapes()._replace(labels=torch.empty(0))
        return self.shapes(torch.Generator().manual_seed(self.first_seed + index))
