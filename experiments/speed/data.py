"""A workload's tensors. The same seed gives every contender the same ones."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stnkit import reference

from .workload import Workload

LINEAR_MODE_OF_RANK = {1: "linear", 2: "bilinear", 3: "trilinear"}


class Data(NamedTuple):
    """Tensors that the workload's op does not take are empty."""

    image: Tensor
    coordinates: Tensor  # theta or grid
    upstream: Tensor  # the gradient of the output
    image_index: Tensor | None


def _uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def _rotations(count: int, rank: int, degrees: float) -> Tensor:
    if rank == 1:
        return torch.ones(count, 1, 1)
    plane = torch.randn(count, rank, rank).triu(1)
    plane = plane / plane.square().sum((1, 2), keepdim=True).sqrt()
    angle = _uniform(0, math.radians(degrees), count, 1, 1)
    return torch.matrix_exp((plane - plane.mT) * angle)


def _theta(workload: Workload) -> Tensor:
    count, rank = workload.output_batch, workload.rank
    # With no shift at all, an odd size puts a point exactly on a pixel's centre, where the
    # coordinate gradient jumps and two right answers can differ.
    shift = torch.full((count, rank, 1), 1e-3)
    if workload.motion == "crop":
        linear = 0.5 * _rotations(count, rank, 10)
        shift = _uniform(-0.3, 0.3, count, rank, 1)
    elif workload.motion == "boxes":
        # Anywhere in the image, about one pixel per sample, as lines of text are.
        extent = (torch.tensor(workload.points_size) / torch.tensor(workload.image_size)).flip(0)
        linear = _rotations(count, rank, 10) * extent * _uniform(0.8, 1.2, count, 1, 1)
        shift = _uniform(-0.9, 0.9, count, rank, 1)
    else:
        linear = _rotations(count, rank, 45) * _uniform(0.8, 1.2, count, 1, 1)
    return torch.cat([linear * workload.zoom, shift], dim=2)


def _grid(workload: Workload, device: torch.device) -> Tensor:
    count, rank, size = workload.output_batch, workload.rank, workload.points_size
    if workload.motion == "random":
        return (torch.rand(count, *size, rank, device=device) * 2 - 1) * workload.zoom
    if workload.motion != "flow":
        return reference.affine_grid(_theta(workload).to(device), size, workload.align_corners)
    identity = torch.eye(rank, rank + 1, device=device).unsqueeze(0)
    coarse = 0.04 * torch.randn(count, rank, *[8] * rank, device=device)
    field: Tensor = F.interpolate(coarse, size, mode=LINEAR_MODE_OF_RANK[rank]).movedim(1, -1)
    grid = reference.affine_grid(identity, size, workload.align_corners) + field
    return (grid * workload.zoom).contiguous()


def _noise(workload: Workload, shape: tuple[int, ...], device: torch.device) -> Tensor:
    stored = (shape[0], *shape[2:], shape[1]) if workload.channels_last else shape
    if workload.dtype == "uint8":
        noise = torch.randint(256, stored, dtype=torch.uint8, device=device)
    else:
        noise = torch.randn(stored, dtype=workload.torch_dtype, device=device)
    return noise.movedim(-1, 1) if workload.channels_last else noise


def make_data(workload: Workload, device: torch.device, seed: int) -> Data:
    torch.manual_seed(seed)
    precise = torch.promote_types(workload.torch_dtype, torch.float32)
    image = coordinates = upstream = torch.empty(0, device=device)
    if workload.op in ("warp", "grid"):
        coordinates = _theta(workload).to(device, precise)
    elif workload.op != "resize":
        coordinates = _grid(workload, device).to(precise)

    batch, channels = workload.output_batch, workload.input[1]
    if workload.op == "grid":
        upstream = torch.randn(batch, *workload.output, workload.rank, dtype=precise, device=device)
    else:
        image = _noise(workload, workload.input, device)
        if image.is_floating_point():
            upstream = _noise(workload, (batch, channels, *workload.output), device)

    index = None
    if workload.crops_per_image:
        index = torch.arange(batch, device=device) // workload.crops_per_image
    return Data(image, coordinates, upstream, index)
