"""Adding values into images at the points of a grid."""

from collections.abc import Sequence

from torch import Tensor

from stnkit._ops.sample import splat as splat_operator
from stnkit._ops.sampling_options import encode
from stnkit.functional import _batching, _names
from stnkit.functional._arguments import (
    SizeLike,
    require_float,
    require_same_device,
    spatial_size,
    substitute_for_kernels,
    whole_number,
)


def splat(
    values: Tensor,
    grid: Tensor,
    size: SizeLike,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool | None = False,
    *,
    index: Tensor | None = None,
    batch_size: int | None = None,
    coordinates: str = "normalized",
) -> Tensor:
    """The transpose of `grid_sample`: add each value to the pixels that its point would read.

    It sums, and does not normalise. For an average, divide by a splat of ones.

    Args:
        values: (N, C, *points), or unbatched (C, *points) with at most D point axes. Shapes
            of three axes or more that fit both readings are batched. Floating point.
        grid: (N, *points, D), or unbatched (*points, D).
        size: The output's spatial size.
        index: (N,), the image that each item adds to.
        batch_size: The number of images. Required with `index`. Without, it is N by default,
            and 1 sums all items into one image.
        mode: As in `grid_sample`, like the rest.

    Returns:
        (batch_size, C, *size), in the dtype and memory format of `values`.

    Example:
        >>> import torch
        >>> splat(torch.tensor([[8.0]]), torch.tensor([[1.25]]), 4, coordinates="pixel")
        tensor([[0., 6., 2., 0.]])
    """
    mode = _names.sampling_mode(mode)
    coordinates = _names.grid_units(coordinates)
    rank = _batching.rank_of_grid(grid)
    paddings = _names.paddings(padding_mode, rank)
    lengths = spatial_size(size, rank)
    require_float("values", values)
    require_same_device("grid", grid, "values", values)
    batched = _is_batched(values, grid)
    if not batched:
        values, grid = values.unsqueeze(0), grid.unsqueeze(0)
    _batching.require_image_shaped(grid, coordinates)
    grid = _batching.with_output_batch("grid", grid, "values", values, index, batched)
    values = _batching.common_batch("values", values, "grid", grid.shape[0], True)
    images = _image_count(batch_size, grid.shape[0], index)

    output: Tensor
    if plain := substitute_for_kernels(values):
        output = plain.splat(
            *(values, grid, lengths, mode, paddings, bool(align_corners)),
            index=index,
            batch_size=images,
            coordinates=coordinates,
        )
    else:
        if grid.dim() != rank + 2:
            points = _batching.as_spatial(grid.shape[1:-1], rank)
            grid = grid.reshape(grid.shape[0], *points, rank)
            values = values.reshape(*values.shape[:2], *points)
        options = encode(mode, coordinates, bool(align_corners), paddings)
        output = splat_operator(values, grid, index, images, lengths, options)
    return output if batched else output.squeeze(0)


def _is_batched(values: Tensor, grid: Tensor) -> bool:
    """Both readings give the tensors as many axes, so their lengths must tell them apart."""
    if values.dim() == grid.dim():
        fits_batched = values.dim() >= 2 and values.shape[2:] == grid.shape[1:-1]
        if fits_batched and values.dim() > 2 and values.shape[0] == grid.shape[0]:
            return True
        if values.dim() <= grid.shape[-1] + 1 and values.shape[1:] == grid.shape[:-1]:
            return False
        if fits_batched:
            return True
    raise ValueError(
        "values must be (N, C, *points) for a grid (N, *points, D), or both unbatched, "
        f"got values {tuple(values.shape)} and grid {tuple(grid.shape)}"
    )


def _image_count(batch_size: int | None, items: int, index: Tensor | None) -> int:
    if batch_size is None:
        if index is not None:
            raise ValueError("batch_size, the number of images, must be given with index")
        return items
    images: int = whole_number("batch_size", batch_size)
    if images < 0:
        raise ValueError(f"batch_size must not be negative, got {images}")
    if index is None and images != items and images != 1:
        raise ValueError(f"batch_size must be 1 or {items} without index, got {images}")
    return images
