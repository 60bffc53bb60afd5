"""Tells whether a call may go straight to a kernel, and whether it is like one that did."""

from collections.abc import Callable
from typing import Any

from torch import _C, Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter

# Guards, newest first, each with what to call on the tensors that it passes.
Guarded = tuple[tuple[Callable[..., bool], Callable[..., Any]], ...]

_MOST_GUARDS = 8
_ORDINARY = (Tensor, Parameter)
_is_legacy_batched = _C._functorch.is_legacy_batchedtensor
_Guard: Any = _C._dynamo.guards.TensorGuards


def is_watched() -> bool:
    """Whether a tracer, transform or dispatch mode needs to see every operator."""
    return bool(
        is_compiling()
        or _C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _C._len_torch_dispatch_stack()
        or _C._is_tracing()
    )


def are_ordinary(*tensors: Any) -> bool:
    """Whether nothing, be it a tensor's own class, needs to see an operator on these."""
    if is_watched():
        return False
    for tensor in tensors:
        if type(tensor) not in _ORDINARY or tensor.is_meta or _is_legacy_batched(tensor):
            return False
    return True


def with_guard(others: Guarded, call: Callable[..., Any], *tensors: Tensor) -> Guarded:
    """Add a guard of torch's compiler, which passes only tensors like these.

    In one step it compares classes, sizes, strides, dtypes, devices, `requires_grad` and dispatch
    keys. It is blind to dispatch modes, so ask `is_watched` first.
    """
    guard = _Guard(
        *tensors,
        dynamic_dims_sizes=[list(tensor.shape) for tensor in tensors],
        dynamic_dims_strides=[list(tensor.stride()) for tensor in tensors],
    )
    return ((guard.check, call), *others[: _MOST_GUARDS - 1])
