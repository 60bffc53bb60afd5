"""Random placements of one image on a canvas."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from stnkit._settings import check_count, check_counts, check_number
from stnkit.functional import grid_sample, warp
from stnkit.nn import ThinPlateSpline


class Distortion(ABC):
    """Makes examples from source images.

    Drawing is apart from applying, so that a whole pass can be drawn at once, whatever its batches.
    """

    canvas_size: tuple[int, ...]
    sources = 1
    """How many different images go into one example."""

    @abstractmethod
    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        """Return the (count, K) parameters of random examples, on the generator's device."""

    @abstractmethod
    def apply(self, images: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
        """Return a canvas for each row of `parameters` and of `index`, which is (N, `sources`)."""

    def label(self, labels: Tensor) -> Tensor:
        """Return the examples' labels from their sources', which are (N, `sources`)."""
        return labels[:, 0]

    def count_classes(self, source_classes: int) -> int:
        return source_classes


def check_distortion(name: str, value: object) -> Distortion:
    if not isinstance(value, Distortion):
        raise TypeError(f"{name} must be a stnkit.data.Distortion, got {value!r}")
    return value


class RotateTranslateScale(Distortion):
    """Rotates and scales an image about its centre, and shifts it from the canvas's centre.

    Every amount is uniform in its range. The defaults are the RTS data of Jaderberg et al. (2015).

    Args:
        canvas_size: (H, W) of the result.
        max_degrees: The largest rotation, either way.
        min_scale: The smallest magnification; 1 keeps the image's size in pixels.
        max_scale: The largest magnification.
        max_shift_px: The largest shift along each axis, either way.
    """

    def __init__(
        self,
        canvas_size: Sequence[int] = (42, 42),
        max_degrees: float = 45,
        min_scale: float = 0.7,
        max_scale: float = 1.2,
        max_shift_px: float = 7,
    ) -> None:
        self.canvas_size = check_counts("canvas_size", canvas_size, 2)
        self.max_degrees = check_number("max_degrees", max_degrees, 0, 180)
        self.min_scale = check_number("min_scale", min_scale, 0.01)
        self.max_scale = check_number("max_scale", max_scale, self.min_scale)
        self.max_shift_px = check_number("max_shift_px", max_shift_px)

    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        """Return flattened 2x3 matrices from the canvas to the image, as `warp` takes them."""
        angle, size, x, y = uniform(generator, count, 4).unbind(1)
        return placement(
            self.canvas_size,
            image_size,
            angle=(2 * angle - 1) * math.radians(self.max_degrees),
            scale=self.min_scale + size * (self.max_scale - self.min_scale),
            x_px=(2 * x - 1) * self.max_shift_px,
            y_px=(2 * y - 1) * self.max_shift_px,
        )

    def apply(self, images: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
        return warp(images, parameters.unflatten(1, (2, 3)), self.canvas_size, index=index[:, 0])


class _Jittered(Distortion):
    """Scales an image about its centre, then moves points of the canvas by normal noise."""

    def __init__(
        self, canvas_size: Sequence[int], min_scale: float, max_scale: float, deviation_px: float
    ) -> None:
        self._scaling = RotateTranslateScale(canvas_size, 0, min_scale, max_scale, 0)
        self.canvas_size = self._scaling.canvas_size
        self.deviation_px = check_number("deviation_px", deviation_px)

    def _draw_zoom(
        self, count: int, image_size: Sequence[int], generator: torch.Generator
    ) -> Tensor:
        """Return the (count, 2) factors from the canvas's coordinates to the image's."""
        return self._scaling.draw(count, image_size, generator)[:, ::4]

    def _draw_offsets(self, count: int, points: int, generator: torch.Generator) -> Tensor:
        """Return (count, points, 2), in the canvas's normalized coordinates."""
        offsets = torch.randn(count, points, 2, generator=generator, device=generator.device)
        for axis, length in enumerate(reversed(self.canvas_size)):
            offsets[..., axis] *= 2 * self.deviation_px / length
        return offsets


class Perspective(_Jittered):
    """The P data of Jaderberg et al. (2015): each corner of the canvas reads from a moved point.

    Args:
        canvas_size: (H, W) of the result.
        min_scale: The smallest magnification, before the corners move.
        max_scale: The largest magnification.
        deviation_px: The standard deviation of each corner's move, along each axis.
    """

    def __init__(
        self,
        canvas_size: Sequence[int] = (28, 28),
        min_scale: float = 0.75,
        max_scale: float = 1.0,
        deviation_px: float = 5,
    ) -> None:
        super().__init__(canvas_size, min_scale, max_scale, deviation_px)

    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        """Return flattened 3x3 matrices from the canvas to the image."""
        zoom = self._draw_zoom(count, image_size, generator)
        corners = self._draw_offsets(count, 4, generator) - 1
        corners[:, 1:3, 0] += 2
        corners[:, 2:, 1] += 2
        return _square_to(corners * zoom[:, None]).flatten(1)

    def apply(self, images: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
        return warp(images, parameters.unflatten(1, (3, 3)), self.canvas_size, index=index[:, 0])


class Elastic(_Jittered):
    """The E data of Jaderberg et al. (2015): a thin-plate spline through a jittered lattice.

    Args:
        canvas_size: As in `Perspective`, like `min_scale` and `max_scale`.
        deviation_px: The standard deviation of each lattice point's move, along each axis.
        points_per_side: The lattice spans the canvas, from corner to corner.
    """

    def __init__(
        self,
        canvas_size: Sequence[int] = (28, 28),
        min_scale: float = 0.75,
        max_scale: float = 1.0,
        deviation_px: float = 1.5,
        points_per_side: int = 4,
    ) -> None:
        super().__init__(canvas_size, min_scale, max_scale, deviation_px)
        self._points = check_count("points_per_side", points_per_side, 2) ** 2
        self._spline = ThinPlateSpline(points_per_side)

    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        """Return each example's zoom along x and y, then its lattice's offsets."""
        zoom = self._draw_zoom(count, image_size, generator)
        return torch.cat([zoom, self._draw_offsets(count, self._points, generator).flatten(1)], 1)

    def apply(self, images: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
        if self._spline.control_points.device != images.device:
            self._spline.to(images.device)
        grid = self._spline(parameters[:, 2:]).grid(self.canvas_size)
        return grid_sample(images, grid * parameters[:, None, None, :2], index=index[:, 0])


def uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def placement(
    canvas_size: Sequence[int],
    image_size: Sequence[int],
    angle: Tensor,
    scale: Tensor,
    x_px: Tensor,
    y_px: Tensor,
) -> Tensor:
    """Return the flattened thetas that put an image's centre at (x, y) from the canvas's centre."""
    (canvas_height, canvas_width), (height, width) = canvas_size, image_size
    cos, sin = angle.cos() / scale, angle.sin() / scale
    across = [cos * canvas_width, sin * canvas_height, -2 * (cos * x_px + sin * y_px)]
    down = [-sin * canvas_width, cos * canvas_height, -2 * (cos * y_px - sin * x_px)]
    return torch.cat([torch.stack(across, -1) / width, torch.stack(down, -1) / height], -1)


def _square_to(corners: Tensor) -> Tensor:
    """Return the (N, 3, 3) maps from (-1, -1), (1, -1), (1, 1), (-1, 1) to (N, 4, 2) corners."""
    corners = torch.nn.functional.pad(corners, (0, 1), value=1.0)
    # Opposite corners of the square have equal sums. Their images do too, in homogeneous
    # coordinates, once each is weighted by the area of the triangle that the other three make.
    following, opposite, preceding = (corners.roll(-shift, 1) for shift in (1, 2, 3))
    areas = (torch.linalg.cross(following, opposite) * preceding).sum(2, keepdim=True)
    first, second, third, fourth = (corners * areas).unbind(1)
    matrix = torch.stack([second - first, fourth - first, first + third], 2)
    return matrix / matrix[:, 2:, 2:]
