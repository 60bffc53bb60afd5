"""Small linear algebra at full precision, with no wait for the device."""

import torch
from torch import Tensor

from stnkit._precision import widest_float


def widened(tensor: Tensor) -> Tensor:
    """A factor for a matrix product. Autocast and TF32 would round float32 by part of a pixel."""
    return tensor.to(widest_float(tensor.device))


def times_vector(matrix: Tensor, vector: Tensor) -> Tensor:
    """(..., R, C) times (..., C), for a few columns, where neither autocast nor TF32 applies."""
    return (matrix * vector.unsqueeze(-2)).sum(-1)


def inverse(matrix: Tensor) -> Tensor:
    """Not finite where `matrix` is singular: to raise instead, the host would have to wait."""
    result: Tensor = torch.linalg.inv_ex(matrix).inverse
    return result


def determinant(columns: list[Tensor]) -> Tensor:
    """The determinant of D columns of shape (..., D), for D up to 3."""
    if len(columns) == 1:
        return columns[0][..., 0]
    if len(columns) == 2:
        return columns[0][..., 0] * columns[1][..., 1] - columns[0][..., 1] * columns[1][..., 0]
    volume: Tensor = (columns[0] * torch.linalg.cross(columns[1], columns[2])).sum(-1)
    return volume
