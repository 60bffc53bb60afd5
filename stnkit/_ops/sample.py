"""Gathering (`sample`) and its transpose (`splat`), over grids and matrices alike.

Both take a derivative order per axis, so each one's derivatives, to any order and in either mode,
are made of the two of them. `sample_backward` is the fused kernel for the usual first gradient.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stnkit._ops.affine_grid import affine_grid_backward, grid_tangent
from stnkit._ops.batching import index_over_stack, one_by_one, stacked
from stnkit._ops.library import kernel
from stnkit._ops.memory import in_layout, is_channels_last, launch, new_image, new_tensor
from stnkit._ops.operator import Fused, Primitive, Tensors
from stnkit._ops.sampling_options import (
    Options,
    aligns_corners,
    as_gradient,
    derivatives,
    is_matrix,
)
from stnkit._precision import at_least_float32

sample_into = kernel("sample_into")
sample_backward_into = kernel("sample_backward_into")


def _velocities(
    coordinates: Tensor, change: Tensor, size: Sequence[int], options: Options
) -> Sequence[Tensor]:
    """How fast each point moves along x, y and z, each as (N, 1, *size)."""
    if is_matrix(options):
        theta = at_least_float32(coordinates)
        change = grid_tangent(theta, at_least_float32(change), size, aligns_corners(options))
    return change.unsqueeze(1).unbind(-1)


def _run_backward(
    backward_into: Callable[..., int],
    grad_input: Tensor | None,
    grad_coordinates: Tensor | None,
    upstream: Tensor,
    *arguments: Tensor | Options | None,
) -> None:
    if upstream.numel() == 0:
        for gradient in (grad_input, grad_coordinates):
            if gradient is not None:
                gradient.zero_()
        return
    deterministic = torch.are_deterministic_algorithms_enabled()
    results = (grad_input, grad_coordinates)
    launch(backward_into, upstream, *results, upstream, *arguments, deterministic)


class Sample(Primitive):
    name = "sample"
    signature = (
        "(Tensor input, Tensor coordinates, Tensor? index, Tensor? fill, SymInt[] size, "
        "int[] options) -> Tensor"
    )
    tensor_count = 4
    into = staticmethod(sample_into)

    def allocate(
        self,
        input: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        fill: Tensor | None,
        size: Sequence[int],
        options: Options,
    ) -> Tensor:
        return new_image(input, coordinates.shape[0], size, is_channels_last(input))

    def run(
        self,
        input: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        fill: Tensor | None,
        size: Sequence[int],
        options: Options,
    ) -> Tensor:
        output = self.allocate(input, coordinates, index, fill, size, options)
        launch(self.into, input, output, input, coordinates, index, fill, options)
        return output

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
        gradients: list[Tensor | None] = [None] * 4
        if needed[0] or needed[1]:
            both = sample_backward(upstream, input, coordinates, index, fill, options, *needed[:2])
            gradients[:2] = (both[0] if needed[0] else None, both[1] if needed[1] else None)
        if fill is not None and needed[3]:
            blank = fill.new_zeros(()).expand(1, 1, *input.shape[2:])
            weight = self(blank, coordinates, None, fill.new_ones(1), size, as_gradient(options))
            gradients[3] = (upstream * weight).sum((0, *range(2, upstream.dim())))
        return gradients

    def tangent(
        self,
        tangents: Tensors,
        input: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        fill: Tensor | None,
        size: Sequence[int],
        options: Options,
    ) -> Tensor:
        of_input, of_coordinates, _, of_fill = tangents
        terms = []
        if of_input is not None or of_fill is not None:
            image = input.new_zeros(()).expand(input.shape) if of_input is None else of_input
            terms.append(self(image, coordinates, index, of_fill, size, as_gradient(options)))
        if of_coordinates is not None:
            image = at_least_float32(input)
            velocities = _velocities(coordinates, of_coordinates, size, options)
            for derivative, velocity in zip(derivatives(options), velocities, strict=True):
                terms.append(self(image, coordinates, index, fill, size, derivative) * velocity)
        total: Tensor = sum(terms[1:], terms[0])
        return total.to(input.dtype)

    def batch(
        self,
        count: int,
        axes: Sequence[int | None],
        input: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        fill: Tensor | None,
        size: Sequence[int],
        options: Options,
    ) -> Tensor:
        if axes[3] is not None:
            return one_by_one(self, count, axes, (input, coordinates, index, fill), size, options)
        coordinates = stacked(coordinates, axes[1], count)
        input = input.unsqueeze(0) if axes[0] is None else input.movedim(axes[0], 0)
        images = input.shape[1]
        stride = 0 if axes[0] is None else images
        index = index_over_stack(index, axes[2], coordinates, images, stride)
        output: Tensor = self(
            input.flatten(0, 1), coordinates.flatten(0, 1), index, fill, size, options
        )
        return output.unflatten(0, coordinates.shape[:2])


class Splat(Primitive):
    name = "splat"
    signature = (
        "(Tensor values, Tensor coordinates, Tensor? index, SymInt images, SymInt[] size, "
        "int[] options) -> Tensor"
    )
    tensor_count = 3

    def allocate(
        self,
        values: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        images: int,
        size: Sequence[int],
        options: Options,
    ) -> Tensor:
        return new_image(values, images, size, is_channels_last(values))

    def run(
        self,
        values: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        images: int,
        size: Sequence[int],
        options: Options,
    ) -> Tensor:
        output = self.allocate(values, coordinates, index, images, size, options)
        _run_backward(
            sample_backward_into, output, None, values, None, coordinates, index, None, options
        )
        return output

    def backward(
        self,
        upstream: Tensor,
        needed: Sequence[bool],
        values: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        images: int,
        size: Sequence[int],
        options: Options,
    ) -> Tensors:
        where = (coordinates, index, None)
        grad_values = grad_coordinates = None
        if needed[0]:
            image = in_layout(upstream, is_channels_last(values))
            grad_values = sample(image, *where, values.shape[2:], as_gradient(options))
        if needed[1]:
            grad_coordinates = sample_backward(values, upstream, *where, options, False, True)[1]
        return grad_values, grad_coordinates

    def tangent(
        self,
        tangents: Tensors,
        values: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        images: int,
        size: Sequence[int],
        options: Options,
    ) -> Tensor:
        of_values, of_coordinates, _ = tangents
        where = (coordinates, index, images, size)
        terms = [] if of_values is None else [self(of_values, *where, options)]
        if of_coordinates is not None:
            velocities = _velocities(coordinates, of_coordinates, values.shape[2:], options)
            for derivative, velocity in zip(derivatives(options), velocities, strict=True):
                terms.append(self(at_least_float32(values) * velocity, *where, derivative))
        total: Tensor = sum(terms[1:], terms[0])
        return total.to(values.dtype)

    def batch(
        self,
        count: int,
        axes: Sequence[int | None],
        values: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        images: int,
        size: Sequence[int],
        options: Options,
    ) -> Tensor:
        values = stacked(values, axes[0], count)
        coordinates = stacked(coordinates, axes[1], count).flatten(0, 1)
        index = index_over_stack(index, axes[2], values, images, images)
        output: Tensor = self(
            values.flatten(0, 1), coordinates, index, count * images, size, options
        )
        return output.unflatten(0, (count, images))


class SampleBackward(Fused):
    """The gradients of input and coordinates. One that is not asked for comes back empty."""

    name = "sample_backward"
    signature = (
        "(Tensor upstream, Tensor input, Tensor coordinates, Tensor? index, Tensor? fill, "
        "int[] options, bool to_input, bool to_coordinates) -> (Tensor, Tensor)"
    )
    tensor_count = 5
    into = staticmethod(sample_backward_into)

    def allocate(
        self,
        upstream: Tensor,
        input: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        fill: Tensor | None,
        options: Options,
        to_input: bool,
        to_coordinates: bool,
    ) -> tuple[Tensor, Tensor]:
        return (
            new_image(input, input.shape[0], input.shape[2:], is_channels_last(input))
            if to_input
            else input.new_empty(0),
            new_tensor(coordinates, coordinates.shape if to_coordinates else (0,)),
        )

    def run(
        self,
        upstream: Tensor,
        input: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        fill: Tensor | None,
        options: Options,
        to_input: bool,
        to_coordinates: bool,
    ) -> tuple[Tensor, Tensor]:
        arguments = (upstream, input, coordinates, index, fill, options)
        grad_input, grad_coordinates = self.allocate(*arguments, to_input, to_coordinates)
        _run_backward(
            self.into,
            grad_input if to_input else None,
            grad_coordinates if to_coordinates else None,
            *arguments,
        )
        return grad_input, grad_coordinates

    def compose(
        self,
        upstream: Tensor,
        input: Tensor,
        coordinates: Tensor,
        index: Tensor | None,
        fill: Tensor | None,
        options: Options,
        to_input: bool,
        to_coordinates: bool,
    ) -> tuple[Tensor, Tensor]:
        grad_input, grad_coordinates = input.new_empty(0), coordinates.new_empty(0)
        if to_input:
            shape = input.shape
            values = in_layout(upstream, is_channels_last(input))
            grad_input = splat(values, coordinates, index, shape[0], shape[2:], options)
        if to_coordinates:
            arguments = (at_least_float32(input), coordinates, index, fill, upstream.shape[2:])
            slopes = [(sample(*arguments, each) * upstream).sum(1) for each in derivatives(options)]
            gradient = torch.stack(slopes, -1)
            if is_matrix(options):
                dtype = torch.promote_types(gradient.dtype, coordinates.dtype)
                gradient = affine_grid_backward(
                    gradient.to(dtype), coordinates.to(dtype), aligns_corners(options)
                )
            grad_coordinates = gradient.to(coordinates.dtype)
        return grad_input, grad_coordinates


sample = Sample()
splat = Splat()
sample_backward = SampleBackward()
