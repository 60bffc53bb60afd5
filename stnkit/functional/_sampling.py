"""Reading images at the points of a grid or a matrix."""

from collections.abc import Sequence

from torch import Tensor

from stnkit import reference
from stnkit._ops.antialias import antialias as antialiased
from stnkit._ops.antialias import to_second_order
from stnkit._ops.repeated import RepeatedSample
from stnkit._ops.sample import sample
from stnkit._ops.sampling_options import encode
from stnkit.functional import _batching, _names, _shortcuts
from stnkit.functional._arguments import (
    FillLike,
    SizeLike,
    fill_per_channel,
    rank_of_theta,
    require_image,
    require_pixels,
    require_same_device,
    spatial_size,
    substitute_for_kernels,
)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool | None = False,
    *,
    index: Tensor | None = None,
    fill: FillLike = 0.0,
    coordinates: str = "normalized",
    antialias: bool = False,
) -> Tensor:
    """Read `input` at the points of `grid`: `output[n, c, p] = input[n, c](grid[n, p])`.

    Args:
        input: (N, C, *spatial) with D = 1, 2 or 3 spatial axes, or unbatched (C, *spatial).
        grid: (N, *points, D) in x, y, z order, with any number of point axes. It is unbatched
            if `input` is. A batch of 1 on either side broadcasts.
        mode: `nearest`, `bilinear` or `bicubic`, at every rank.
        padding_mode: What lies outside the image: `zeros`, `border`, `reflection`, `constant`,
            `circular` or `cutoff`. One name, or one per axis in x, y, z order.
        align_corners: Whether -1 and 1 are the centres of the end pixels, not their outer edges.
        index: (N,), the image that each grid reads. `input` may then have any batch.
        fill: What `constant` and `cutoff` give outside: a number, or one per channel.
        coordinates: `normalized` (-1 to 1), `pixel`, or `displacement` (pixels, added to the
            output's position).
        antialias: Filter each output over the input that it covers, as its neighbours in the
            grid show, wherever the grid shrinks the image. A list of points is refused.

    Returns:
        (N, C, *points), in the dtype and memory format of `input`.

    Example:
        >>> import torch
        >>> image = torch.tensor([[[0.0, 1.0], [2.0, 3.0]]])
        >>> grid_sample(image, torch.tensor([[0.5, 1.0]]), coordinates="pixel")
        tensor([[2.5000]])
    """
    output: Tensor
    settings = (mode, padding_mode, align_corners, index, fill, coordinates, antialias)
    key, repeat = _shortcuts.look_up((input, grid), "grid_sample", *settings)
    if repeat:
        return repeat(input, grid)

    given = grid
    mode = _names.sampling_mode(mode, antialias)
    coordinates = _names.grid_units(coordinates)
    rank = _batching.rank_of_grid(grid)
    paddings = _names.paddings(padding_mode, rank)
    input, grid, batched = _batch(input, "grid", grid, rank, mode, index)
    _batching.require_image_shaped(grid, coordinates, antialias)
    points = grid.shape[1:-1]
    if len(points) != rank and index is None and input.shape[0] != grid.shape[0]:
        raise ValueError(
            f"one image broadcasts only over a grid with a batch axis and {rank} spatial axes "
            f"(otherwise pass index), got input {tuple(input.shape)} and grid {tuple(grid.shape)}"
        )
    fills = fill_per_channel(fill, input, paddings)

    if plain := substitute_for_kernels(input):
        if antialias and plain is reference:
            grid = to_second_order(grid)
        output = plain.grid_sample(
            *(input, grid, mode, paddings, bool(align_corners)),
            index=index,
            fill=0.0 if fills is None else fills,
            coordinates=coordinates,
            antialias=antialias,
        )
    else:
        options = encode(mode, coordinates, bool(align_corners), paddings)
        if antialias:
            output = antialiased(input, grid, index, fills, points, options)
        elif len(points) == rank:
            output = sample(input, grid, index, fills, points, options)
            if grid is given and fills is None:
                _shortcuts.remember(key, RepeatedSample, (input, grid), points, options)
        else:
            size = _batching.as_spatial(points, rank)
            grid = grid.reshape(grid.shape[0], *size, rank)
            output = sample(input, grid, index, fills, size, options)
            output = output.reshape(*output.shape[:2], *points)
    return output if batched else output.squeeze(0)


def warp(
    input: Tensor,
    theta: Tensor,
    size: SizeLike | None = None,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool | None = False,
    *,
    index: Tensor | None = None,
    fill: FillLike = 0.0,
    antialias: bool = False,
) -> Tensor:
    """`grid_sample(input, affine_grid(theta, size))`, fused so that no grid is stored.

    Args:
        input: (N, C, *spatial), or unbatched (C, *spatial).
        theta: (N, D, D+1) affine or (N, D+1, D+1) projective matrices, from output to input in
            normalized coordinates. Unbatched if `input` is.
        size: The output's spatial size. By default, the input's.
        mode: As in `grid_sample`, like the rest.
        antialias: Filter each output over the input that it covers, wherever `theta` and `size`
            shrink the image.

    Returns:
        (N, C, *size), in the dtype and memory format of `input`.

    Example:
        >>> import torch
        >>> mirror = torch.tensor([[-1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])
        >>> warp(torch.tensor([[[1.0, 2.0, 3.0]]]), mirror)
        tensor([[[3., 2., 1.]]])
    """
    output: Tensor
    settings = (size, mode, padding_mode, align_corners, index, fill, antialias)
    key, repeat = _shortcuts.look_up((input, theta), "warp", *settings)
    if repeat:
        return repeat(input, theta)

    given = theta
    mode = _names.sampling_mode(mode, antialias)
    rank = rank_of_theta(theta)
    paddings = _names.paddings(padding_mode, rank)
    input, theta, batched = _batch(input, "theta", theta, rank, mode, index)
    lengths = input.shape[2:] if size is None else spatial_size(size, rank)
    fills = fill_per_channel(fill, input, paddings)

    if plain := substitute_for_kernels(input):
        if antialias and plain is reference:
            theta = to_second_order(theta)
        output = plain.warp(
            *(input, theta, tuple(lengths), mode, paddings, bool(align_corners)),
            index=index,
            fill=0.0 if fills is None else fills,
            antialias=antialias,
        )
    else:
        options = encode(mode, "matrix", bool(align_corners), paddings)
        output = (antialiased if antialias else sample)(
            input, theta, index, fills, lengths, options
        )
        if theta is given and fills is None and not antialias:
            _shortcuts.remember(key, RepeatedSample, (input, theta), lengths, options)
    return output if batched else output.squeeze(0)


def _batch(
    input: Tensor, name: str, coordinates: Tensor, rank: int, mode: str, index: Tensor | None
) -> tuple[Tensor, Tensor, bool]:
    """Return the input with a batch axis, the coordinates with the output's, and if it had one."""
    require_image(input, mode)
    require_same_device(name, coordinates, "input", input)
    batched = _batching.is_batched(input, rank, name, coordinates)
    require_pixels(input, rank)
    axes = coordinates.dim()
    if (axes == 3) != batched if name == "theta" else (batched and axes < 2):
        raise ValueError(
            f"{name} must have a batch axis if and only if input has one, "
            f"got input {tuple(input.shape)} and {name} {tuple(coordinates.shape)}"
        )
    if not batched:
        input, coordinates = input.unsqueeze(0), coordinates.unsqueeze(0)
    coordinates = _batching.with_output_batch(name, coordinates, "input", input, index, batched)
    return input, coordinates, batched
