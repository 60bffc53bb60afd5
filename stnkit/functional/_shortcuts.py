"""Remembers what checked calls came to, so that repeating one costs a single look-up.

On small tensors, checking the arguments takes longer than the kernel does.
"""

import marshal
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from stnkit._ops.operator import are_ordinary

Repeat = Callable[..., Tensor]

_MOST_CALLS = 256
_SCALARS = (str, int, float, bool, type(None))
_known: dict[Hashable, Repeat] = {}


def look_up(first: Tensor, second: Tensor, *options: Any) -> tuple[Any, Repeat | None]:
    """Return a call's key, and the function that repeats the call. Either may be None."""
    if not are_ordinary(first, second):
        return None, None
    try:
        # Unlike equality, this tells 8 from 8.0. Version 2 ignores which objects are shared.
        spelling = marshal.dumps(options, 2)
    except ValueError:  # a class that is not built in
        if torch.Size not in map(type, options):
            return None, None
        return look_up(first, second, *[tuple(o) if type(o) is torch.Size else o for o in options])
    try:
        key = (
            first.shape,
            first.stride(),
            first.dtype,
            first.device,
            second.shape,
            second.layout,
            second.dtype,
            second.device,
            spelling,
        )
    except RuntimeError:  # sparse or nested tensors
        return None, None
    return key, _known.get(key)


def _is_plain(option: Any) -> bool:
    if type(option) in (tuple, list):
        return all(map(_is_plain, option))
    return type(option) in _SCALARS


def remember(key: Any, prepare: Callable[..., Any], *arguments: Any) -> None:
    """File `prepare(*arguments).call`, for a call whose tensors went to the operator unchanged."""
    # An array is spelt as its bytes, which leave out its dtype.
    if key is None or not _is_plain(marshal.loads(key[-1])):
        return
    if any(isinstance(tensor, Tensor) and tensor.numel() == 0 for tensor in arguments):
        return
    if len(_known) >= _MOST_CALLS:
        _known.clear()
    _known[key] = prepare(*arguments).call
