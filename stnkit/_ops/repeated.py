"""Eager calls made ready for ordinary tensors like those of an earlier call.

On small tensors the time is the host's. So shapes, layouts and scratch are worked out once, and a
repeat only allocates and launches. Any other gradient than a plain first one is the operator's.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled

from stnkit._ops.guards import Guarded, are_ordinary, is_watched, with_guard
from stnkit._ops.memory import Launcher, is_channels_last, launcher, maker
from stnkit._ops.operator import Tensors, autograd_function
from stnkit._ops.plans import sample_launcher
from stnkit._ops.resize import bands_for, resize, resize_into, table_key, transposed
from stnkit._ops.sample import sample
from stnkit._ops.sampling_options import Options


class _Form(NamedTuple):
    """What it takes to allocate a tensor."""

    device: torch.device
    dtype: torch.dtype
    shape: tuple[int, ...]
    channels_last: bool = False

    @classmethod
    def of_image(cls, image: Tensor) -> "_Form":
        return cls(image.device, image.dtype, tuple(image.shape), is_channels_last(image))


class RepeatedSample:
    """`sample` with no index and no fill."""

    def __init__(
        self, input: Tensor, coordinates: Tensor, size: Sequence[int], options: Options
    ) -> None:
        self.size, self.options = size, options
        image = _Form.of_image(input)
        self.forms = (image, _Form(image.device, coordinates.dtype, tuple(coordinates.shape)))
        self.new_output = maker(*image._replace(shape=(len(coordinates), image.shape[1], *size)))
        self.launch: Launcher = self._first_launch
        self.backwards: dict[Any, Guarded] = {}  # by the gradients that are needed

    def _first_launch(self, *tensors: Tensor) -> None:
        self.launch = sample_launcher(self.options, *tensors)
        self.launch(*tensors)

    def _prepare_backward(self, needed: Sequence[bool], *tensors: Tensor) -> Callable[..., Tensors]:
        for_input, for_points = (maker(*f) if needed[i] else None for i, f in enumerate(self.forms))
        launch: Launcher | None = None

        def backward(*tensors: Tensor) -> Tensors:
            nonlocal launch
            grad_input, grad_coordinates = for_input and for_input(), for_points and for_points()
            launch = launch or sample_launcher(self.options, *tensors, grad_input, grad_coordinates)
            launch(*tensors, grad_input, grad_coordinates)
            return grad_input, grad_coordinates, None

        self.backwards[needed] = with_guard(self.backwards.get(needed, ()), backward, *tensors)
        return backward

    def call(self, input: Tensor, coordinates: Tensor) -> Tensor:
        output: Tensor
        if (coordinates.requires_grad or input.requires_grad) and is_grad_enabled():
            output = _record_sample(input, coordinates, self)
        else:
            output = self.new_output()
            self.launch(output, input, coordinates)
        return output

    @staticmethod
    def forward(ctx: Any, input: Tensor, coordinates: Tensor, repeat: "RepeatedSample") -> Tensor:
        ctx.to_save, ctx.repeat = (input, coordinates), repeat
        output = repeat.new_output()
        repeat.launch(output, input, coordinates)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        input, coordinates = ctx.saved_tensors
        repeat, needed = ctx.repeat, ctx.needs_input_grad
        if not (is_grad_enabled() or is_watched()):
            for passes, backward in repeat.backwards.get(needed, ()):
                if passes(upstream, input, coordinates):
                    return backward(upstream, input, coordinates)
            if are_ordinary(*(tensors := (upstream, input, coordinates))):
                return repeat._prepare_backward(needed, *tensors)(*tensors)
        saved = (input, coordinates, None, None, repeat.size, repeat.options)
        return (*sample.backward(upstream, needed, *saved)[:2], None)


class RepeatedResize:
    """`resize`, from images of one form to another."""

    def __init__(
        self, source: _Form, target: _Form, steps: Sequence[float], options: Sequence[int]
    ) -> None:
        self.source, self.target, self.steps, self.options = source, target, steps, options
        self.key = table_key(
            source.device, source.dtype, source.shape[2:], target.shape[2:], steps, options
        )
        self.new_target = maker(*target)
        self.launch = launcher(resize_into, source.device)

    @classmethod
    def of(cls, image: Tensor, size: Sequence[int], *settings: Any) -> "RepeatedResize":
        source = _Form.of_image(image)
        return cls(source, source._replace(shape=(*source.shape[:2], *size)), *settings)

    @cached_property
    def transpose(self) -> "RepeatedResize":
        return RepeatedResize(self.target, self.source, self.steps, transposed(self.options))

    def call(self, source: Tensor) -> Tensor:
        target: Tensor
        if source.requires_grad and is_grad_enabled():
            target = _record_resize(source, self)
        else:
            target = self.new_target()
            bands = bands_for(target, source, self.steps, self.options, self.key)
            self.launch(target, source, self.steps, self.options, bands)
        return target

    @staticmethod
    def forward(ctx: Any, source: Tensor, repeat: "RepeatedResize") -> Tensor:
        ctx.repeat = repeat
        return repeat.call(source)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        repeat = ctx.repeat
        if are_ordinary(upstream):
            return repeat.transpose.call(upstream), None
        _, _, shape, channels_last = repeat.source
        options = transposed(repeat.options)
        return resize(upstream, shape[2:], repeat.steps, options, channels_last), None


_record_sample = autograd_function("Sample", RepeatedSample.forward, RepeatedSample.backward).apply
_record_resize = autograd_function("Resize", RepeatedResize.forward, RepeatedResize.backward).apply
