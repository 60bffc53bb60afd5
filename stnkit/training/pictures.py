"""Pictures of what a 2D transformer reads."""

import torch
from torch import Tensor
from torchvision.utils import make_grid

from stnkit.nn.transforms import Transform

_PANEL_HEIGHT_PX = 168
_TOP_EDGE_COLOUR = (1.0, 0.2, 0.2)
_EDGE_COLOUR = (0.1, 0.9, 0.3)


def region_picture(
    images: Tensor, transform: Transform, warped: Tensor, align_corners: bool = False
) -> Tensor:
    """Return a (3, H, W) sheet of each image, its sampled region outlined, beside its warp.

    The edge that becomes the top of the warped image has its own colour, to show the rotation.
    """
    inputs, outputs = _panels(images), _panels(warped)
    steps = torch.linspace(-1, 1, 4 * _PANEL_HEIGHT_PX, device=images.device)
    ones = torch.ones_like(steps)
    edges = [(-ones, steps), (ones, steps), (steps, ones), (steps, -ones)]
    for edge, colour in zip(edges, [_EDGE_COLOUR] * 3 + [_TOP_EDGE_COLOUR], strict=True):
        points = transform.map_points(torch.stack(edge, dim=1).unsqueeze(0)).cpu()
        if align_corners:
            points = points * (1 - 1 / torch.tensor(images.shape[2:]).flip(0))
        _draw_points(inputs, points, colour)
    sheet: Tensor = make_grid(torch.cat([inputs, outputs], dim=3), nrow=4, padding=4, pad_value=1)
    return sheet


def _panels(images: Tensor) -> Tensor:
    """Return RGB copies of one height on the CPU, with their pixels left visible as blocks."""
    images = images.float().cpu()
    if images.shape[1] != 3:
        images = images.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    height, width = images.shape[2:]
    panel_width = max(1, width * _PANEL_HEIGHT_PX // height)
    rows = torch.arange(_PANEL_HEIGHT_PX) * height // _PANEL_HEIGHT_PX
    columns = torch.arange(panel_width) * width // panel_width
    return images[:, :, rows[:, None], columns].clamp(0, 1)


def _draw_points(panels: Tensor, points: Tensor, colour: tuple[float, ...]) -> None:
    image, point = (points.abs() <= 1).all(2).nonzero(as_tuple=True)
    extent_px = torch.tensor(panels.shape[2:]).flip(0)
    position_px = ((points[image, point] + 1) / 2 * extent_px).long().minimum(extent_px - 1)
    panels[image, :, position_px[:, 1], position_px[:, 0]] = panels.new_tensor(colour)
