"""A contender's call, ready to be checked and timed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .data import Data

Results = dict[str, Tensor]
Operator = Callable[[Tensor, Tensor], Tensor]  # of image and coordinates


class Unsupported(Exception):
    """The contender has no way to do this workload or pass."""


@dataclass(frozen=True)
class Trial:
    run: Callable[[], Any]  # the part that is timed
    read: Callable[[Any], Results] = dict  # what `run` returned, in stnkit's layout
    stand_in: bool = False  # the same amount of work, but known to give other values


def differentiate(operator: Operator, data: Data, pass_name: str, stand_in: bool = False) -> Trial:
    """The trial that runs `operator`, then as much of its backward as the pass asks for."""
    arguments = {"image": data.image.detach(), "coordinates": data.coordinates.detach()}
    image, coordinates = arguments.values()
    if pass_name == "forward":
        return Trial(lambda: {"output": operator(image, coordinates)}, stand_in=stand_in)

    names = ["coordinates"] if pass_name == "coordinates" else list(arguments)
    names = [name for name in names if arguments[name].numel()]
    leaves = [arguments[name].requires_grad_() for name in names]
    directions = [leaf.detach() for leaf in leaves]
    twice = pass_name == "second_order"
    keys = [f"{name}_{'second' if twice else 'gradient'}" for name in names]

    def run() -> Results:
        output = operator(image, coordinates)
        gradients = torch.autograd.grad(output, leaves, data.upstream, create_graph=twice)
        if twice:
            gradients = torch.autograd.grad(gradients, leaves, directions)
        return dict(zip(keys, gradients, strict=True), output=output)

    return Trial(run, stand_in=stand_in)


def require_plain_forward(data: Data, pass_name: str, channel_counts: range | None = None) -> None:
    """The limits that the image libraries share."""
    if pass_name != "forward" or data.image_index is not None or not data.image.numel():
        raise Unsupported("only the forward pass of whole images")
    if data.image.dtype not in (torch.float32, torch.uint8):
        raise Unsupported("only float32 and uint8")
    if channel_counts and data.image.shape[1] not in channel_counts:
        raise Unsupported(f"at most {channel_counts[-1]} channels")


def channels_last_buffers(data: Data, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The image as (N, *spatial, C), and an output like it: the image libraries' own layout."""
    source = data.image.movedim(1, -1).contiguous()
    return source, source.new_zeros((source.shape[0], *size, source.shape[-1]))
