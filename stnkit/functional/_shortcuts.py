"""Remembers what checked calls came to, so that repeating one costs a look-up and a guard.

On small tensors, checking the arguments takes longer than the kernel does.
"""

import marshal
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from stnkit._ops.guards import Guarded, are_ordinary, is_watched, with_guard

Repeat = Callable[..., Tensor]

_MOST_CALLS = 256
_SCALARS = (str, int, float, bool, type(None))
_known: dict[Hashable, Guarded] = {}


def look_up(tensors: tuple[Tensor, ...], *options: Any) -> tuple[Any, Repeat | None]:
    """Return a call's key, and the function that repeats the call. Either may be None."""
    if is_watched():
        return None, None
    try:
        # Unlike equality, this tells 8 from 8.0. Version 2 ignores which objects are shared.
        spelling = marshal.dumps(options, 2)
    except ValueError:  # a class that is not built in
        if torch.Size not in map(type, options):
            return None, None
        return look_up(tensors, *[tuple(o) if type(o) is torch.Size else o for o in options])
    try:
        key = (tensors[0].shape, tensors[-1].shape, spelling)
        guarded = _known.get(key, ())
    except (AttributeError, RuntimeError, TypeError):  # no tensor, a nested one, or symbolic sizes
        return None, None
    for passes, repeat in guarded:
        if passes(*tensors):
            return key, repeat
    return key, None


def _is_plain(option: Any) -> bool:
    if type(option) in (tuple, list):
        return all(map(_is_plain, option))
    return type(option) in _SCALARS


def remember(
    key: Any, prepare: Callable[..., Any], tensors: tuple[Tensor, ...], *settings: Any
) -> None:
    """File `prepare(*tensors, *settings).call`, if the tensors went to the operator unchanged."""
    if key is None or not are_ordinary(*tensors) or any(each.numel() == 0 for each in tensors):
        return
    # An array is spelt as its bytes, which leave out its dtype.
    if not _is_plain(marshal.loads(key[-1])):
        return
    if len(_known) >= _MOST_CALLS:
        _known.clear()
    _known[key] = with_guard(_known.get(key, ()), prepare(*tensors, *settings).call, *tensors)
