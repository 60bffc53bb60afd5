"""Antialiased sampling. Its value and first gradients have kernels.

Forward mode and the second order go through `stnkit.reference`, which stores every tap.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

from stnkit import reference
from stnkit._ops.batching import index_over_stack, one_by_one, stacked
from stnkit._ops.library import kernel
from stnkit._ops.operator import Primitive, Tensors
from stnkit._ops.sample import Sample, SampleBackward
from stnkit._ops.sampling_options import Options, decode, is_matrix


class OrderLimit(Primitive):
    """Zeros, whose derivatives are zeros up to `order`, and then an error."""

    name = "order_limit"
    signature = "(Tensor tensor, int order) -> Tensor"
    tensor_count = 1
    devices = ("CompositeExplicitAutograd",)  # every one

    def allocate(self, tensor: Tensor, order: int) -> Tensor:
        return tensor.new_zeros(tensor.shape)

    run = allocate

    def backward(
        self, upstream: Tensor, needed: Sequence[bool], tensor: Tensor, order: int
    ) -> Tensors:
        return (self.tangent((upstream,), tensor, order),)

    def tangent(self, tangents: Tensors, tensor: Tensor, order: int) -> Tensor:
        if order == 0:
            raise NotImplementedError(
                "antialias=True has derivatives by theta or the grid up to the second order, "
                "got a third"
            )
        change: Tensor = tangents[0] * self(tensor, order - 1)
        return change

    def batch(self, count: int, axes: Sequence[int | None], tensor: Tensor, order: int) -> Tensor:
        zeros: Tensor = self(stacked(tensor, axes[0], count), order)
        return zeros


def to_second_order(coordinates: Tensor) -> Tensor:
    """The same values, refusing a third derivative: the reference's would be incomplete."""
    limited: Tensor = coordinates + order_limit(coordinates, 2)
    return limited


def _composed(index: Tensor | None, size: Sequence[int], options: Options) -> Callable[..., Tensor]:
    """The operator in plain torch, as a function of input, coordinates and, if any, fill."""
    mode, source, align_corners, paddings = decode(options)
    rules = (mode, paddings, align_corners)

    def sample(input: Tensor, coordinates: Tensor, fill: Tensor | None = None) -> Tensor:
        coordinates = to_second_order(coordinates)
        named: dict[str, Any] = {"index": index, "fill": 0.0 if fill is None else fill}
        if is_matrix(options):
            return reference.warp(input, coordinates, size, *rules, antialias=True, **named)
        named["coordinates"] = source
        return reference.grid_sample(input, coordinates, *rules, antialias=True, **named)

    return sample


def _vjp(function: Callable[..., Tensor], upstream: Tensor, *tensors: Tensor | None) -> Tensors:
    """The gradient of each of `tensors`. Only the last may be None, and then gets none."""
    present = [tensor for tensor in tensors if tensor is not None]
    return (*torch.func.vjp(function, *present)[1](upstream), None)[: len(tensors)]


class Antialias(Sample):
    name = "antialias"
    into = staticmethod(kernel("antialias_into"))

    def autograd_kernel(self, keys: _C.DispatchKeySet, *arguments: Any) -> Any:
        input, coordinates, index, fill, size, options = arguments
        tensors = [t for t in (input, coordinates, fill) if t is not None and t.is_floating_point()]
        if input.is_floating_point() and any(
            torch._unpack_dual(tensor, 0)[1] is not None for tensor in tensors
        ):
            return _composed(index, size, options)(input, coordinates, fill)
        return super().autograd_kernel(keys, *arguments)

    def backward(
        self,
        upstream: Tensor,
        needed: Sequence[bool],
        input: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        fill: Tensor | None,
        size: Sequence[int],
        options: Options,
    ) -> Tensors:
        where = (input, coordinates, index, fill)
        if forward_ad._current_level >= 0:
            found = _vjp(_composed(index, size, options), upstream, input, coordinates, fill)
            gradients = [*found[:2], None, found[2]]
        else:
            only_fill = (False, False, False, needed[3])
            gradients = list(super().backward(upstream, only_fill, *where, size, options))
            if needed[0] or needed[1]:
                gradients[:2] = antialias_backward(upstream, *where, options, *needed[:2])
        return [
            gradient if want else None for gradient, want in zip(gradients, needed, strict=False)
        ]

    def tangent(self, *_: Any) -> NoReturn:
        raise AssertionError("autograd_kernel sends every tangent to the reference")


class AntialiasBackward(SampleBackward):
    name = "antialias_backward"
    into = staticmethod(kernel("antialias_backward_into"))

    def compose(self, upstream: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        *call, to_input, to_coordinates = arguments
        return (
            antialias_gradient(upstream, *call, True) if to_input else call[0].new_empty(0),
            antialias_gradient(upstream, *call, False) if to_coordinates else call[1].new_empty(0),
        )


class AntialiasGradient(Primitive):
    """One of the two gradients by its kernel, in a form that can be batched and differentiated."""

    name = "antialias_gradient"
    signature = (
        "(Tensor upstream, Tensor input, Tensor coordinates, Tensor? index, Tensor? fill, "
        "int[] options, bool of_input) -> Tensor"
    )
    tensor_count = 5

    def allocate(self, *arguments: Any) -> Tensor:
        both: Any = (*arguments, not arguments[-1])
        return antialias_backward.allocate(*both)[not arguments[-1]]

    def run(self, *arguments: Any) -> Tensor:
        both: Any = (*arguments, not arguments[-1])
        return antialias_backward.run(*both)[not arguments[-1]]

    def backward(self, outer: Tensor, needed: Sequence[bool], *saved: Any) -> Tensors:
        upstream, input, coordinates, index, fill, options, of_input = saved
        sample = _composed(index, upstream.shape[2:], options)

        def gradient(upstream: Tensor, *tensors: Tensor) -> Any:
            return _vjp(sample, upstream, *tensors)[not of_input]

        found = _vjp(gradient, outer, upstream, input, coordinates, fill)
        return (*found[:3], None, found[3])

    def tangent(self, *_: Any) -> NoReturn:
        raise NotImplementedError(
            "forward mode over the gradient of antialias=True works in eager mode only"
        )

    def batch(self, count: int, axes: Sequence[int | None], *arguments: Any) -> Tensor:
        upstream, input, coordinates, index, fill, options, of_input = arguments
        if axes[4] is not None:
            return one_by_one(self, count, axes, arguments[:5], options, of_input)
        upstream, coordinates = (
            stacked(upstream, axes[0], count),
            stacked(coordinates, axes[2], count),
        )
        shared = axes[1] is None and not of_input
        input = input.unsqueeze(0) if shared else stacked(input, axes[1], count)
        images = input.shape[1]
        index = index_over_stack(index, axes[3], coordinates, images, 0 if shared else images)
        flat = (tensor.flatten(0, 1) for tensor in (upstream, input, coordinates))
        gradient: Tensor = self(*flat, index, fill, options, of_input)
        return gradient.unflatten(0, (input if of_input else coordinates).shape[:2])


order_limit = OrderLimit()
antialias = Antialias()
antialias_backward = AntialiasBackward()
antialias_gradient = AntialiasGradient()
