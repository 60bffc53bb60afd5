"""Registers an operator with torch, and calls it by the cheapest route that is right.

The registered operator behaves as one of torch's own does: its derivative rules sit at the
dispatcher's autograd key, so they serve `torch.func`, forward mode and tracing alike. (Those of
`torch.library.register_autograd` give silent zeros in forward mode.) That route passes through
Python twice, so ordinary eager calls skip it and go to the kernel.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import _C, Tensor
from torch._functorch.utils import enable_single_level_autograd_function, unwrap_dead_wrappers
from torch.autograd import forward_ad
from torch.autograd.function import Function, _SingleLevelFunction

from stnkit._ops.guards import are_ordinary
from stnkit._ops.library import fragment

Tensors = Sequence[Tensor | None]


def autograd_function(
    name: str, forward: Callable[..., Any], backward: Callable[..., Any], **more: Callable[..., Any]
) -> Any:
    """An autograd Function less its hand-over to `torch.func`, which has had its turn."""
    methods = {"forward": forward, "backward": backward, **more}
    methods["_compiled_autograd_key"] = Function._compiled_autograd_key
    namespace = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(name, (_SingleLevelFunction,), namespace)
    # The engine would otherwise look `backward` up anew in each call, which takes microseconds.
    function._backward_cls.apply = backward
    return function


class Operator(ABC):
    """An operator whose first `tensor_count` arguments are tensors or None."""

    name: ClassVar[str]
    signature: ClassVar[str]
    tensor_count: ClassVar[int]
    devices: ClassVar[Sequence[str]] = ("CPU", "CUDA")
    # The two eager routes are attributes, since a method that hands on costs a microsecond.
    record: Callable[..., Any]  # gives the results an autograd history
    run_eagerly: Callable[..., Any]  # `run`, where no compiler owns the memory that it allocates

    def __init__(self) -> None:
        self.run_eagerly = self.run
        fragment.define(self.name + self.signature, tags=(torch.Tag.pt2_compliant_tag,))
        self.op = getattr(torch.ops.stnkit, self.name).default
        for device in self.devices:
            fragment.impl(self.name, self.run, device)
        torch.library.register_fake(self.op, self.allocate, lib=fragment)
        fragment.impl(self.name, self.autograd_kernel, "Autograd", with_keyset=True)

    def __call__(self, *arguments: Any) -> Any:
        tensors = [tensor for tensor in arguments[: self.tensor_count] if tensor is not None]
        if not are_ordinary(*tensors):
            return self.op(*arguments)
        if torch.is_grad_enabled():
            for tensor in tensors:
                if tensor.requires_grad:
                    return self.record(*arguments)
        return self.run_eagerly(*arguments)

    @abstractmethod
    def allocate(self, *arguments: Any, **_: Any) -> Any:
        """Return the results, uninitialised."""

    @abstractmethod
    def run(self, *arguments: Any, **_: Any) -> Any:
        """Return the results, computed by the kernel."""

    @abstractmethod
    def autograd_kernel(self, keys: _C.DispatchKeySet, *arguments: Any) -> Any:
        """What the dispatcher runs at the autograd key, once for each level of `torch.func`."""

    def below_autograd(self, keys: _C.DispatchKeySet, *arguments: Any) -> Any:
        with _C._AutoDispatchBelowAutograd():
            return self.op.redispatch(keys & _C._after_autograd_keyset, *arguments)


class Primitive(Operator):
    """An operator with one result and rules of its own, written in terms of other operators."""

    def __init__(self) -> None:
        super().__init__()
        torch.library.register_vmap(self.op, self._vmap, lib=fragment)
        self.record = self._eager_function().apply
        self._apply_dispatched = self._dispatched_function().apply

    @abstractmethod
    def backward(self, upstream: Tensor, needed: Sequence[bool], *saved: Any, **_: Any) -> Tensors:
        """Return a gradient, or None, for each tensor argument."""

    @abstractmethod
    def tangent(self, tangents: Tensors, *saved: Any, **_: Any) -> Tensor:
        """Return the result's tangent. At least one of `tangents` is present."""

    @abstractmethod
    def batch(self, count: int, axes: Sequence[int | None], *arguments: Any, **_: Any) -> Tensor:
        """Return `count` results stacked on axis 0, for tensors stacked on `axes`."""

    def save(self, *arguments: Any) -> tuple[Tensors, Sequence[Any]]:
        """The tensors and the other values that `backward` and `tangent` get, in that order."""
        return arguments[: self.tensor_count], arguments[self.tensor_count :]

    def autograd_kernel(self, keys: _C.DispatchKeySet, *arguments: Any) -> Any:
        modes = (keys, torch.is_grad_enabled(), _C._is_fwd_grad_enabled())
        with enable_single_level_autograd_function():
            return self._apply_dispatched(*arguments, modes)

    def _vmap(self, info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
        return self.batch(info.batch_size, axes, *arguments), 0

    def _gradients(self, ctx: Any, upstream: Tensor | None, tensors: Tensors) -> tuple[Any, ...]:
        needed = ctx.needs_input_grad
        found = () if upstream is None else self.backward(upstream, needed, *tensors, *ctx.settings)
        return (*found, *(None,) * (len(needed) - len(found)))

    def _eager_function(self) -> Any:
        def forward(ctx: Any, *arguments: Any) -> Any:
            tensors, ctx.settings = self.save(*arguments)
            ctx.save_for_backward(*tensors)
            return self.run_eagerly(*arguments)

        def backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
            return self._gradients(ctx, upstream, ctx.saved_tensors)

        return autograd_function(type(self).__name__, forward, backward)

    def _dispatched_function(self) -> Any:
        def forward(ctx: Any, *arguments_and_modes: Any) -> Any:
            *arguments, (keys, grad_mode, forward_mode) = arguments_and_modes
            tensors, ctx.settings = self.save(*arguments)
            ctx.save_for_backward(*tensors)
            ctx.save_for_forward(*tensors)
            ctx.set_materialize_grads(False)
            # A Function turns both modes off, but outer levels of torch.func still need them.
            with torch.set_grad_enabled(grad_mode), forward_ad._set_fwd_grad_enabled(forward_mode):
                return self.below_autograd(keys, *arguments)

        def backward(ctx: Any, upstream: Tensor | None) -> tuple[Any, ...]:
            return self._gradients(ctx, upstream, unwrap_dead_wrappers(ctx.saved_tensors))

        def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
            # Outer levels differentiate this tangent, so only this level's own is stripped.
            with forward_ad._set_fwd_grad_enabled(True):
                primals = [
                    t if t is None else torch._unpack_dual(t, 0)[0] for t in ctx.saved_tensors
                ]
                return self.tangent(tangents[: self.tensor_count], *primals, *ctx.settings)

        return autograd_function(type(self).__name__, forward, backward, jvp=jvp)


class Fused(Operator):
    """A kernel for a composition of primitives, which takes over when it is itself transformed."""

    def __init__(self) -> None:
        super().__init__()
        self.record = self.compose
        fragment.impl(self.name, self.compose, "FuncTorchBatchedDecomposition")

    @abstractmethod
    def compose(self, *arguments: Any, **_: Any) -> Any:
        """Return the results, computed by differentiable operators."""

    def autograd_kernel(self, keys: _C.DispatchKeySet, *arguments: Any) -> Any:
        tensors = [t for t in arguments[: self.tensor_count] if t is not None]
        if (torch.is_grad_enabled() and any(t.requires_grad for t in tensors)) or any(
            torch._unpack_dual(t, 0)[1] is not None for t in tensors if t.is_floating_point()
        ):
            return self.compose(*arguments)
        return self.below_autograd(keys, *arguments)
