"""The dtype that sums are made in, and the way back to an image's own dtype and layout."""

import torch
from torch import Tensor


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """float32, unless an argument is float64: some devices have no float64 at all."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def holds_labels(image: Tensor) -> bool:
    """Whether the values are names to be copied, not amounts to be mixed."""
    return not image.is_floating_point() and image.dtype != torch.uint8


def stored_like(result: Tensor, image: Tensor) -> Tensor:
    """Round `result` once to the dtype of `image`, and keep channels last if they were."""
    if image.dtype == torch.uint8 and result.is_floating_point():
        result = result.round().clamp(0, 255)
    result = result.to(image.dtype)
    if image.dim() > 2 and image.stride(1) == 1 and image.stride(-1) > 1:
        return result.movedim(1, -1).contiguous().movedim(-1, 1)
    return result.contiguous()
