"""Pictures of what a 2D transformer reads. Each is a (3, H, W) sheet on the CPU."""

import torch
from torch import Tensor
from torchvision.utils import make_grid

from stnkit.nn import View

_PANEL_HEIGHT_PX = 112
_TOP_EDGE_COLOUR = (1.0, 0.2, 0.2)
_LINE_COLOUR = (0.1, 0.9, 0.3)
_GRID_LINES = 7
_MOST_CLASSES = 10


def region_picture(view: View, columns: int = 4) -> Tensor:
    """Each input with its sampled region outlined, beside its warp.

    The edge that becomes the top of the warped image has its own colour, to show the rotation.
    """
    return _sheet(torch.cat([_with_lines(view, 2), _panels(view.output)], 3), columns)


def grid_picture(view: View, columns: int = 8) -> Tensor:
    """Each input under the rows and columns of its output."""
    return _sheet(_with_lines(view, _GRID_LINES), columns)


def mean_picture(view: View, labels: Tensor | None = None) -> Tensor:
    """The mean input above the mean output, for each of the first classes or else for all images.

    The better the alignment, the sharper the lower row.
    """
    if labels is None:
        labels = torch.zeros(len(view.input), device=view.input.device)
    members = labels == labels.unique()[:_MOST_CLASSES, None]
    rows = []
    for images in (view.input, view.output):
        means = torch.stack([images[chosen].float().mean(0) for chosen in members])
        rows.append(_panels(means / means.amax((1, 2, 3), keepdim=True)))
    width = max(row.shape[3] for row in rows)
    padded = [torch.nn.functional.pad(row, (0, width - row.shape[3])) for row in rows]
    return _sheet(torch.cat(padded, 2), _MOST_CLASSES)


def _sheet(panels: Tensor, columns: int) -> Tensor:
    sheet: Tensor = make_grid(panels, nrow=columns, padding=4, pad_value=1)
    return sheet


def _panels(images: Tensor) -> Tensor:
    """Return RGB copies of one height on the CPU, with their pixels left visible as blocks."""
    images = images.float().nan_to_num().cpu()
    if images.shape[1] == 2:
        images = torch.stack([images[:, 0], images.mean(1), images[:, 1]], 1)
    elif images.shape[1] != 3:
        images = images.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    height, width = images.shape[2:]
    panel_width = max(1, width * _PANEL_HEIGHT_PX // height)
    rows = torch.arange(_PANEL_HEIGHT_PX) * height // _PANEL_HEIGHT_PX
    columns = torch.arange(panel_width) * width // panel_width
    return images.clamp(0, 1).index_select(3, columns).index_select(2, rows)


def _with_lines(view: View, count: int) -> Tensor:
    """Return the inputs' panels, with `count` rows and as many columns of the output drawn in."""
    panels, device = _panels(view.input), view.input.device
    along = torch.linspace(-1, 1, 3 * _PANEL_HEIGHT_PX, device=device)
    across = torch.linspace(-1, 1, count, device=device)
    rows = torch.stack(torch.meshgrid(along, across, indexing="xy"), 2)
    points = view.transform.map_points(torch.cat([rows, rows.flip(2)])[None]).float().cpu()
    if view.transform.align_corners:
        points = points * (1 - 1 / torch.tensor(view.input.shape[2:]).flip(0))
    _draw_points(panels, points[:, 1:].flatten(1, 2), _LINE_COLOUR)
    _draw_points(panels, points[:, 0], _TOP_EDGE_COLOUR)
    return panels


def _draw_points(panels: Tensor, points: Tensor, colour: tuple[float, ...]) -> None:
    image, point = (points.abs() <= 1).all(2).nonzero(as_tuple=True)
    extent_px = torch.tensor(panels.shape[2:]).flip(0)
    position_px = ((points[image, point] + 1) / 2 * extent_px).long().minimum(extent_px - 1)
    panels[image, :, position_px[:, 1], position_px[:, 0]] = panels.new_tensor(colour)
