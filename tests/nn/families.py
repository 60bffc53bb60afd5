"""One of every family of transforms at every rank that it has, and helpers for their tests."""

import pytest
import torch
from torch import nn

import stnkit

_MAKERS = {
    "translation": stnkit.Translation,
    "attention": stnkit.Attention,
    "rigid": stnkit.Rigid,
    "similarity": stnkit.Similarity,
    "affine": stnkit.Affine,
    "projective": stnkit.Projective,
    "thin_plate": lambda rank, **options: stnkit.ThinPlateSpline(3, rank, **options),
    "b_spline": lambda rank, **options: stnkit.BSpline((4, 5, 4)[:rank], rank, **options),
    "dense": lambda rank, **options: stnkit.Dense((3, 4, 3)[:rank], rank, **options),
    "diffeomorphic": lambda rank, **options: stnkit.Diffeomorphic(
        3, rank, steps=4, upsample=2, **options
    ),
    "log_polar": stnkit.LogPolar,
}
NAMES = list(_MAKERS)
SIZES = {1: (13,), 2: (9, 12), 3: (5, 7, 6)}


def every(ranks=(1, 2, 3), but=()):
    cases = [
        (name, rank)
        for name in NAMES
        for rank in ranks
        if name not in but and (rank > 1 or name not in ("rigid", "similarity", "log_polar"))
    ]
    return pytest.mark.parametrize(("name", "rank"), cases)


def make(name, rank, **options):
    return _MAKERS[name](rank, **options)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def centres(size, align_corners=False):
    theta = torch.eye(len(size), len(size) + 1, dtype=torch.float64)
    return stnkit.functional.affine_grid(theta[None], size, align_corners)


class Constant(nn.Module):
    """A localiser that ignores the image."""

    def __init__(self, values):
        super().__init__()
        self.values = nn.Parameter(values)

    def forward(self, images):
        return self.values.expand(images.shape[0], -1)
