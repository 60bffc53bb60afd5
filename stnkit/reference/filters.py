"""Interpolation filters, as functions of a tap's distance in pixels."""

import torch
from torch import Tensor

RADIUS = {"bilinear": 1, "bicubic": 2, "lanczos": 3}


def weigh(mode: str, distance: Tensor, antialias: bool = False) -> Tensor:
    """The filter's value at distances from 0 to its radius.

    The caller takes the absolute value, because it alone knows which side a tap at distance
    zero is on, and that decides the derivative there.
    """
    if mode == "bilinear":
        return 1 - distance
    if mode == "lanczos":
        return torch.sinc(distance) * torch.sinc(distance / 3)
    near, far = cubic_lobes(distance, antialias)
    return torch.where(distance < 1, near, far)


def cubic_lobes(distance: Tensor, antialias: bool = False) -> tuple[Tensor, Tensor]:
    """Keys' cubic: its polynomial for distances in [0, 1], and the one for [1, 2]."""
    a = -0.5 if antialias else -0.75
    near = (distance - 1) * ((a + 2) * distance * distance - distance - 1)
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return near, far
