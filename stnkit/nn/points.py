"""Carries landmarks and boxes from an image into its warp."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stnkit._precision import at_least_float32
from stnkit.functional._arguments import spatial_size
from stnkit.nn.operators import Operators, half_lengths, per_axis
from stnkit.nn.transforms import Transform

# A curved edge bulges between its corners, so a box is followed at this many points an axis.
_BOX_SAMPLES = 9


def follow_points(
    transform: Transform, points: Tensor, input_size: Sequence[int], output_size: Sequence[int]
) -> Tensor:
    """Return where points of the input land in the warped image.

    Args:
        transform: What the image was sampled with.
        points: (N or 1, ..., D) in pixels, ordered x, y, z, with pixel centres at whole numbers.
        input_size: The spatial size of the input.
        output_size: That of the warped image.

    Example:
        >>> from stnkit import Translation
        >>> shift = Translation()(torch.tensor([[0.5, 0.0]]))  # reads a quarter of the width right
        >>> follow_points(shift, torch.tensor([[5.0, 1.0]]), (8, 8), (8, 8))
        tensor([[3., 1.]])
    """
    if points.ndim < 2 or points.shape[-1] != len(input_size):
        raise ValueError(
            f"points must be (N or 1, ..., {len(input_size)}), got {tuple(points.shape)}"
        )
    points = at_least_float32(points)

    def centre_and_unit(name: str, size: Sequence[int]) -> tuple[Tensor, Tensor]:
        size = spatial_size(size, points.shape[-1], name)
        centre = per_axis([(length - 1) / 2 for length in reversed(size)], points)
        return centre, per_axis(half_lengths(size, transform.align_corners), points)

    centre, unit = centre_and_unit("input_size", input_size)
    landed = transform.inverse().map_points((points - centre) / unit)
    centre, unit = centre_and_unit("output_size", output_size)
    return centre + unit * landed


def follow_boxes(
    transform: Transform, boxes: Tensor, input_size: Sequence[int], output_size: Sequence[int]
) -> Tensor:
    """Return the upright boxes around where boxes of the input land. They are not clipped.

    Args:
        boxes: (N or 1, ..., 2 * D): the low corner, then the high one, as torchvision's `xyxy`.
            The whole image is (0, 0, width, height).
        transform: As in `follow_points`, like the sizes.
    """
    rank = len(input_size)
    if boxes.ndim < 2 or boxes.shape[-1] != 2 * rank:
        raise ValueError(f"boxes must be (N or 1, ..., {2 * rank}), got {tuple(boxes.shape)}")
    boxes = at_least_float32(boxes)
    low, high = boxes.unsqueeze(-2).chunk(2, -1)
    lattice = Operators().identity_grid([_BOX_SAMPLES] * rank, boxes, True).reshape(-1, rank)
    points = torch.lerp(low, high, (lattice + 1) / 2) - 0.5
    landed = follow_points(transform, points, input_size, output_size) + 0.5
    return torch.cat([landed.amin(-2), landed.amax(-2)], -1)
