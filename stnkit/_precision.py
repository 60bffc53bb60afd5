"""The dtypes that work is done in."""

import torch
from torch import Tensor


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def at_least_float32(tensor: Tensor) -> Tensor:
    """Half precision is too coarse for coordinates and sums, and its derivatives overflow."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
