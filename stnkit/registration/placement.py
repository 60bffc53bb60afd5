"""Brings two scans onto the grid that the network works on, and its answer back to theirs.

That grid covers the fixed scan's field of view, with its axes turned to lie closest to the
world's. The network thus sees the same thing in whatever order a file stores its voxels.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stnkit.functional import affine_grid, grid_sample, resize, warp
from stnkit.functional._frames import frame_of
from stnkit.images import ImageError
from stnkit.nn import MatrixMap, Transform
from stnkit.registration.scans import Picture, Scan

STARTS = ("headers", "centres")
# At each end of the intensities, so that a few hot voxels do not dim the rest.
_CLIPPED_SHARE = 0.001
_LUMA = (0.299, 0.587, 0.114)
_LEAST_OVERLAP = 0.25


class Pair(NamedTuple):
    """Two scans on the working grid. A batch has one more axis in front of each."""

    images: Tensor
    """(2, *size) from 0 to 1: the moving image, then the fixed one."""
    labels: Tensor
    """(2, *size) int32 in the same order, or zeros. In training batches, empty."""
    extents: Tensor
    """(D,): the field of view along x, y, z, in millimetres or pixels."""


class Placement:
    """The geometry of one pair.

    Args:
        start: Where registration starts from: as the `headers` place the two volumes, or with
            their `centres` together. Pictures have no place, and start stretched onto each other.
    """

    def __init__(self, moving: Scan, fixed: Scan, start: str = "headers") -> None:
        if type(moving) is not type(fixed) or len(moving.size) != len(fixed.size):
            raise ImageError(
                f"{moving.path} and {fixed.path} must be two pictures, two NIfTI slices or two "
                "NIfTI volumes"
            )
        self.moving, self.fixed = moving, fixed
        self.rank = len(fixed.size)
        self.fixed_from_grid = _upright(fixed)
        fixed_world, moving_world = _world_from_normalized(fixed), _world_from_normalized(moving)
        self.fixed_world_from_grid = fixed_world @ self.fixed_from_grid
        self.moving_world_from_grid = self.fixed_world_from_grid.copy()
        if isinstance(fixed, Picture):
            self.moving_world_from_grid = moving_world
        elif start == "centres":
            self.moving_world_from_grid[:, -1] = moving_world[:, -1]
        else:
            self._require_overlap()

    def _require_overlap(self) -> None:
        moving_from_grid = self._from_grid(self.moving, self.moving_world_from_grid)
        shares = [
            (affine_grid(_theta(matrix), [8] * self.rank).abs().amax(-1) <= 1).float().mean()
            for matrix in (moving_from_grid, np.linalg.inv(moving_from_grid))
        ]
        if max(shares) < _LEAST_OVERLAP:
            raise ImageError(
                f"by their headers, {self.moving.path} and {self.fixed.path} hardly overlap. "
                "To start with their centres together, use start=centres (in training, "
                "data.start=centres)"
            )

    def _from_grid(self, scan: Scan, world_from_grid: np.ndarray) -> np.ndarray:
        return np.linalg.solve(_world_from_normalized(scan), world_from_grid)

    def _labels_from_grid(self, labels: Scan, moving: bool) -> np.ndarray:
        image = self.moving if moving else self.fixed
        if type(labels) is not type(image) or len(labels.size) != self.rank:
            raise ImageError(f"the labels {labels.path} must be of the same kind as {image.path}")
        if isinstance(image, Picture) and labels.size != image.size:
            raise ImageError(
                f"the labels {labels.path} must have the size of {image.path}, {image.size}, "
                f"got {labels.size}"
            )
        world = self.moving_world_from_grid if moving else self.fixed_world_from_grid
        return self._from_grid(labels, world)

    def pair(self, size: Sequence[int], labels: tuple[Scan, Scan] | None = None) -> Pair:
        """Resample both scans, and the `labels` of the moving and the fixed one, to `size`."""
        if len(size) != self.rank:
            raise ImageError(f"{self.fixed.path} is {self.rank}D, and the model is {len(size)}D")
        images = [
            _shrunk(self.moving, self._from_grid(self.moving, self.moving_world_from_grid), size),
            _shrunk(self.fixed, self.fixed_from_grid, size),
        ]
        maps = [
            warp(scan.values[None], _theta(self._labels_from_grid(scan, moving)), size, "nearest")
            for scan, moving in zip(labels or (), (True, False), strict=False)
        ]
        extents = 2 * np.linalg.norm(self.fixed_world_from_grid[:-1, :-1], axis=0)
        return Pair(
            torch.cat(images, 1)[0],
            torch.cat(maps, 1)[0] if maps else torch.zeros((), dtype=torch.int32).expand(2, *size),
            torch.from_numpy(extents).float(),
        )

    def locate(self, transform: Transform | None, device: torch.device) -> Tensor:
        """Where on the working grid each pixel of the fixed scan reads: (1, *its size, D)."""
        grid_from_fixed = MatrixMap(_theta(self.fixed_from_grid.T).to(device))
        return (transform @ grid_from_fixed if transform else grid_from_fixed).grid(self.fixed.size)

    def warped(self, positions: Tensor) -> Tensor:
        """The moving scan at `positions`, in its own intensities, with its lowest outside it."""
        values = self.moving.values
        grid = _mapped(self._from_grid(self.moving, self.moving_world_from_grid), positions)
        image = values[None].to(positions.device)
        return grid_sample(image, grid, padding_mode="cutoff", fill=values.min().item())[0]

    def warped_labels(self, labels: Scan, positions: Tensor, moving: bool = True) -> Tensor:
        grid = _mapped(self._labels_from_grid(labels, moving), positions)
        return grid_sample(labels.values[None].to(positions.device), grid, "nearest")[0]

    def displacements(self, positions: Tensor) -> Tensor:
        """From each fixed pixel's place in the world to the place that it reads: (*size, D)."""
        # Each term is small, where the places themselves may be metres from the origin.
        unmoved = self.locate(None, positions.device)
        linear = self.moving_world_from_grid.copy()
        linear[:-1, -1] = 0
        start = self.moving_world_from_grid - self.fixed_world_from_grid
        return (_mapped(linear, positions - unmoved) + _mapped(start, unmoved))[0]


def upright_size(scan: Scan) -> tuple[int, ...]:
    """The scan's size in the order of the working grid's axes."""
    lengths = np.abs(_upright(scan)[:-1, :-1]).T @ scan.size[::-1]
    return tuple(int(length) for length in lengths[::-1])


def _upright(scan: Scan) -> np.ndarray:
    """The swaps and flips from the working grid to the scan's normalized coordinates."""
    columns = scan.world_from_pixel[:-1, :-1]
    directions = columns / np.linalg.norm(columns, axis=0)
    axes = list(range(len(columns)))
    order = list(max(itertools.permutations(axes), key=lambda o: np.abs(directions[axes, o]).sum()))
    matrix = np.zeros_like(scan.world_from_pixel)
    matrix[order, axes] = np.copysign(1, directions[axes, order])
    matrix[-1, -1] = 1
    return matrix


def _world_from_normalized(scan: Scan) -> np.ndarray:
    scales, centres = zip(*(frame_of(length, False) for length in scan.size[::-1]), strict=True)
    pixel_from_normalized = np.diag([*scales, 1])
    pixel_from_normalized[:-1, -1] = centres
    matrix: np.ndarray = scan.world_from_pixel @ pixel_from_normalized
    return matrix


def _theta(matrix: np.ndarray) -> Tensor:
    return torch.from_numpy(matrix[None, :-1].astype(np.float32))


def _mapped(matrix: np.ndarray, points: Tensor) -> Tensor:
    return MatrixMap(_theta(matrix).to(points.device)).map_points(points)


def _shrunk(scan: Scan, scan_from_grid: np.ndarray, size: Sequence[int]) -> Tensor:
    """Grey values from 0 to 1 on the working grid, without the detail that it cannot hold."""
    grey = scan.values[None]
    if grey.shape[1] == 3:
        grey = (grey * torch.tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
    low, high = _usual_range(grey.numpy())
    samples = 1 / np.linalg.norm(scan_from_grid[:-1, :-1] / size[::-1], axis=1)[::-1]
    needed = tuple(int(n) for n in np.clip(np.rint(samples), 1, scan.size))
    grey = grey if needed == scan.size else resize(grey, needed)
    image = warp(grey, _theta(scan_from_grid), size, padding_mode="cutoff", fill=low)
    return image.clamp_(low, high).sub_(low).div_(high - low or 1)


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    # NumPy partitions at one place several times faster than at two, as `percentile` does.
    ordered, clipped = values.flatten(), int(_CLIPPED_SHARE * values.size)
    ordered.partition(clipped)
    low = ordered[clipped]
    ordered.partition(-1 - clipped)
    high = ordered[-1 - clipped]
    return (float(low), float(high)) if low < high else (float(values.min()), float(values.max()))
