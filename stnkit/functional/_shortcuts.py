"""Remembers what checked calls came to, so that repeating one costs a single look-up.

On small tensors, checking the arguments takes longer than the kernel does.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

_MOST_CALLS = 256
_PLAIN = frozenset((str, int, float, bool, type(None), tuple, torch.Size))
_known: dict[Hashable, tuple[Any, ...]] = {}


def look_up(first: Tensor, second: Tensor, *options: Any) -> tuple[Hashable, Any]:
    """Return a call's key, and what was remembered under it. Either may be None."""
    if (
        torch.compiler.is_compiling()
        or type(first) is not Tensor
        or type(second) is not Tensor
        or torch._C._is_tracing()
        or not _PLAIN.issuperset(map(type, options))
    ):
        return None, None
    try:
        key = (first.shape, first.dtype, first.device, second.shape, second.dtype, second.device)
        return (key, options), _known.get((key, options))
    except (TypeError, RuntimeError):  # symbolic or nested shapes, and tuples that hold lists
        return None, None


def remember(key: Any, *settings: Any) -> None:
    """File the operator's settings for a call whose tensors went to it unchanged."""
    # A tensor inside a tuple could change its value, and still be the same key.
    if key is None or any(
        type(item) not in _PLAIN for option in key[1] if type(option) is tuple for item in option
    ):
        return
    if len(_known) >= _MOST_CALLS:
        _known.clear()
    _known[key] = settings
