"""Examples made of several source images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stnkit._settings import check_count, check_counts, check_number
from stnkit.data.distortions import Distortion, check_distortion, placement, uniform
from stnkit.functional import grid_sample, splat, warp


class Addition(Distortion):
    """One distorted image in each channel, labelled with the sum of their labels.

    Args:
        term: Distorts each image, independently of the others.
        terms: The number of images.
    """

    def __init__(self, term: Distortion, terms: int = 2) -> None:
        self.term = check_distortion("term", term)
        self.terms = check_count("terms", terms)
        self.canvas_size = term.canvas_size
        self.sources = terms * term.sources

    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        return self.term.draw(count * self.terms, image_size, generator).reshape(count, -1)

    def apply(self, images: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
        canvases = self.term.apply(images, self._by_term(index), self._by_term(parameters))
        return canvases.reshape(len(index), -1, *self.canvas_size)

    def label(self, labels: Tensor) -> Tensor:
        return self.term.label(self._by_term(labels)).unflatten(0, (-1, self.terms)).sum(1)

    def count_classes(self, source_classes: int) -> int:
        return self.terms * (self.term.count_classes(source_classes) - 1) + 1

    def _by_term(self, rows: Tensor) -> Tensor:
        return rows.reshape(len(rows) * self.terms, -1)


class Row(Distortion):
    """Images side by side on a sloping line, anywhere on the canvas, labelled from left to right.

    Args:
        canvas_size: (H, W) of the result.
        length: The number of images.
        max_degrees: The steepest slope, either way. The images stay upright.
    """

    def __init__(
        self, canvas_size: Sequence[int] = (100, 100), length: int = 3, max_degrees: float = 45
    ) -> None:
        self.canvas_size = check_counts("canvas_size", canvas_size, 2)
        self.sources = check_count("length", length)
        self.max_degrees = check_number("max_degrees", max_degrees, 0, 80)

    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        (canvas_height, canvas_width), (height, width) = self.canvas_size, image_size
        steepest = math.radians(self.max_degrees)
        run_px = (self.sources - 1) * width
        needed = (math.ceil(height + run_px * math.tan(steepest)), width + run_px)
        if needed[0] > canvas_height or needed[1] > canvas_width:
            raise ValueError(
                f"canvas_size must be at least {needed} for a row of {self.sources} images of "
                f"{tuple(image_size)}, got {self.canvas_size}"
            )
        tilt, x, y = (2 * uniform(generator, 3, count, 1) - 1).unbind()
        slope = (tilt * steepest).tan()
        along_px = width * torch.arange(self.sources, device=x.device) - run_px / 2
        x_px = along_px + x * (canvas_width - width - run_px) / 2
        y_px = along_px * slope + y * (canvas_height - height - run_px * slope.abs()) / 2
        upright, unscaled = torch.zeros_like(x_px), torch.ones_like(x_px)
        return placement(self.canvas_size, image_size, upright, unscaled, x_px, y_px).flatten(1)

    def apply(self, images: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
        theta = parameters.reshape(-1, 2, 3)
        canvases = warp(images, theta, self.canvas_size, index=index.flatten())
        return canvases.unflatten(0, index.shape).sum(1)

    def label(self, labels: Tensor) -> Tensor:
        return labels


class Cluttered(Distortion):
    """Adds square patches, each cut from anywhere in another image, anywhere on the canvas.

    Args:
        subject: Makes the canvas and its label.
        patches: The number of patches.
        patch_px: The side of a patch.
    """

    def __init__(self, subject: Distortion, patches: int = 6, patch_px: int = 6) -> None:
        self.subject = check_distortion("subject", subject)
        self.patches = check_count("patches", patches)
        self.patch_px = check_count("patch_px", patch_px)
        self.canvas_size = subject.canvas_size
        self.sources = subject.sources + patches

    def draw(self, count: int, image_size: Sequence[int], generator: torch.Generator) -> Tensor:
        """Return the subject's parameters, then each patch's corner in its image and canvas."""
        lengths = (*reversed(image_size), *reversed(self.canvas_size))
        if self.patch_px > min(lengths):
            raise ValueError(
                f"patch_px must fit the image and the canvas, so be at most {min(lengths)}, "
                f"got {self.patch_px}"
            )
        subject = self.subject.draw(count, image_size, generator)
        corners_px = uniform(generator, count, self.patches, 4)
        for column, length in enumerate(lengths):
            corners_px[..., column] *= length - self.patch_px + 1
        return torch.cat([subject, corners_px.floor().flatten(1)], 1)

    def apply(self, images: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
        count, patches = len(index), self.patches
        canvases = self.subject.apply(images, index[:, :-patches], parameters[:, : -4 * patches])
        cut_px, paste_px = parameters[:, -4 * patches :].reshape(-1, 1, 1, 2, 2).unbind(3)
        steps = torch.arange(self.patch_px, device=images.device)
        square_px = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2)
        pieces = grid_sample(
            images,
            cut_px + square_px,
            "nearest",
            index=index[:, -patches:].flatten(),
            coordinates="pixel",
        )
        clutter = splat(
            pieces,
            paste_px + square_px,
            self.canvas_size,
            "nearest",
            index=torch.arange(count * patches, device=images.device) // patches,
            batch_size=count,
            coordinates="pixel",
        )
        return (canvases + clutter).clamp_(max=1)

    def label(self, labels: Tensor) -> Tensor:
        return self.subject.label(labels[:, : -self.patches])

    def count_classes(self, source_classes: int) -> int:
        return self.subject.count_classes(source_classes)
