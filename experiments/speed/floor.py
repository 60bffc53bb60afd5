"""The bytes that a pass must move: each needed input read once, each output written once."""

import math

import torch

from stnkit import functional

from .data import Data
from .ours import operator_of
from .workload import Workload


def _share_read(workload: Workload, data: Data) -> float:
    """The share of the image's pixels that some output depends on."""
    if workload.op in ("grid", "splat"):
        return 1.0
    shape = (workload.input[0], 1, *workload.input[2:])
    plane = torch.zeros(shape, device=data.image.device, requires_grad=True)
    output = operator_of(functional, workload, data)(plane, data.coordinates)
    (gradient,) = torch.autograd.grad(output, plane, torch.ones_like(output))
    return int(gradient.count_nonzero()) / gradient.numel()


def bytes_moved(workload: Workload, data: Data) -> dict[str, float]:
    """By pass. The second order has no floor here."""
    image, coordinates = data.image.nbytes, data.coordinates.nbytes
    per_point = workload.input[1] * data.image.element_size()
    if workload.op == "grid":
        per_point = workload.rank * data.coordinates.element_size()
    output = workload.output_batch * math.prod(workload.output) * per_point

    forward = image * _share_read(workload, data) + coordinates + output
    if workload.op == "resize":
        return {"forward": forward, "everything": forward + output + image}
    to_coordinates = 2 * forward + coordinates
    return {"forward": forward, "coordinates": to_coordinates, "everything": to_coordinates + image}
