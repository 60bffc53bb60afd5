"""The functions of `stnkit.functional` as modules: options in the constructor, tensors in forward.

The layers hold no weights or buffers. Option names are checked on construction, so that a wrong
config fails before any data is loaded.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from stnkit import functional
from stnkit.functional import _names
from stnkit.functional._arguments import FillLike, SizeLike, plain_size


class _Layer(nn.Module):
    _shown: tuple[str, ...]

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)


class AffineGrid(_Layer):
    """Makes the sampling grid of a batch of matrices. See `stnkit.functional.affine_grid`."""

    _shown = ("size", "align_corners")

    def __init__(self, size: SizeLike, align_corners: bool = False) -> None:
        super().__init__()
        self.size = plain_size(size)
        self.align_corners = align_corners

    def forward(self, theta: Tensor) -> Tensor:
        return functional.affine_grid(theta, self.size, self.align_corners)


class _Sampler(_Layer):
    _shown: tuple[str, ...] = ("mode", "padding_mode", "align_corners", "fill", "antialias")

    def __init__(
        self,
        mode: str,
        padding_mode: str | Sequence[str],
        align_corners: bool,
        fill: FillLike,
        antialias: bool,
    ) -> None:
        super().__init__()
        self.mode = mode
        self.padding_mode = padding_mode if isinstance(padding_mode, str) else tuple(padding_mode)
        self.align_corners = align_corners
        self.fill = tuple(fill) if isinstance(fill, Sequence) else fill
        self.antialias = antialias
        _names.sampling_mode(mode, antialias)
        _names.paddings(padding_mode, 1 if isinstance(padding_mode, str) else len(padding_mode))


class GridSampler(_Sampler):
    """Reads images at the points of a grid. See `stnkit.functional.grid_sample`."""

    _shown = (*_Sampler._shown, "coordinates")

    def __init__(
        self,
        mode: str = "bilinear",
        padding_mode: str | Sequence[str] = "zeros",
        align_corners: bool = False,
        *,
        fill: FillLike = 0.0,
        coordinates: str = "normalized",
        antialias: bool = False,
    ) -> None:
        super().__init__(mode, padding_mode, align_corners, fill, antialias)
        self.coordinates = _names.grid_units(coordinates)

    def forward(self, input: Tensor, grid: Tensor, index: Tensor | None = None) -> Tensor:
        return functional.grid_sample(
            input,
            grid,
            self.mode,
            self.padding_mode,
            self.align_corners,
            index=index,
            fill=self.fill,
            coordinates=self.coordinates,
            antialias=self.antialias,
        )


class Warp(_Sampler):
    """`AffineGrid` and `GridSampler` fused, storing no grid. See `stnkit.functional.warp`."""

    _shown = ("size", *_Sampler._shown)

    def __init__(
        self,
        size: SizeLike | None = None,
        mode: str = "bilinear",
        padding_mode: str | Sequence[str] = "zeros",
        align_corners: bool = False,
        *,
        fill: FillLike = 0.0,
        antialias: bool = False,
    ) -> None:
        super().__init__(mode, padding_mode, align_corners, fill, antialias)
        self.size = None if size is None else plain_size(size)

    def forward(self, input: Tensor, theta: Tensor, index: Tensor | None = None) -> Tensor:
        return functional.warp(
            input,
            theta,
            self.size,
            self.mode,
            self.padding_mode,
            self.align_corners,
            index=index,
            fill=self.fill,
            antialias=self.antialias,
        )


class AntialiasResize(_Layer):
    """Resizes images, filtering out what would alias. See `stnkit.functional.resize`."""

    _shown = ("size", "scale_factor", "mode", "antialias", "align_corners")

    def __init__(
        self,
        size: SizeLike | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "bilinear",
        *,
        antialias: bool = True,
        align_corners: bool = False,
    ) -> None:
        super().__init__()
        _names.require_one_of(size, scale_factor)
        _names.resize_mode(mode)
        self.size = None if size is None else plain_size(size)
        self.scale_factor = (
            tuple(scale_factor) if isinstance(scale_factor, Sequence) else scale_factor
        )
        self.mode = mode
        self.antialias = antialias
        self.align_corners = align_corners

    def forward(self, input: Tensor) -> Tensor:
        return functional.resize(
            input,
            self.size,
            self.mode,
            scale_factor=self.scale_factor,
            antialias=self.antialias,
            align_corners=self.align_corners,
        )
