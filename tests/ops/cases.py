"""One call of one operator, described by plain data."""

import math
import zlib
from dataclasses import dataclass, field, replace

import torch

from stnkit import reference

from .layouts import arrange

SAMPLING_MODES = ("nearest", "bilinear", "bicubic")
RESIZE_MODES = (*SAMPLING_MODES, "nearest-exact", "area", "inter-area", "lanczos")
PADDINGS = ("zeros", "border", "reflection", "constant", "circular", "cutoff")
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# Motion: how much the linear part of a matrix is scaled.
_ZOOMS = {"zoom_in": 0.04, "zoom_out": 7.0, "collapsed": 0.0, "inside": 0.35}
MATRIX_MOTIONS = ("affine", "projective", "zoom_in", "zoom_out", "collapsed", "squashed")
GRID_MOTIONS = (*MATRIX_MOTIONS, "flow", "random")


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple  # of the image (N, C, *spatial); for `splat`, the image that it makes
    size: tuple  # of the output; for `splat`, of its values
    options: dict = field(default_factory=dict)
    motion: str = "affine"
    index: tuple | None = None
    maps: int | None = None  # the batch of the grid or theta, where it differs from the output's
    channel_fill: bool = False  # pass `fill` as a tensor
    dtype: torch.dtype = torch.float64
    layout: str = "planar"
    upstream_layout: str | None = None  # None: as `layout`

    def __str__(self):
        words = [self.op, "x".join(map(str, self.shape)), "x".join(map(str, self.size))]
        for name, value in self.options.items():
            if value is not False:
                parts = value if isinstance(value, tuple) else [name if value is True else value]
                words.append("+".join(map(str, parts)))
        words += [self.motion] * (self.op != "resize") + ["index"] * (self.index is not None)
        words += [f"maps{self.maps}"] * (self.maps is not None) + ["fills"] * self.channel_fill
        return "-".join([*words, str(self.dtype).removeprefix("torch."), self.layout])

    def but(self, **changes):
        return replace(self, **changes)

    def with_options(self, **options):
        return replace(self, options={**self.options, **options})

    @property
    def rank(self):
        return len(self.shape) - 2

    @property
    def batch(self):
        if self.index is not None:
            return len(self.index)
        return self.maps if self.maps and self.shape[0] == 1 else self.shape[0]

    @property
    def align_corners(self):
        return self.options.get("align_corners", False)

    def generator(self, purpose):
        return torch.Generator().manual_seed(zlib.crc32(f"{purpose} {self}".encode()))

    def noise(self, purpose, shape, dtype):
        """With a mean, so that long sums do not cancel and hide in the tolerance."""
        generator = self.generator(purpose)
        if dtype == torch.uint8:
            return torch.randint(256, shape, generator=generator, dtype=dtype)
        return (torch.randn(shape, generator=generator) + 0.5).to(dtype)

    def _theta(self):
        rank, generator = self.rank, self.generator("theta")
        theta = torch.rand(self.maps or self.batch, rank + 1, rank + 1, generator=generator) - 0.5
        theta[:, :rank, :rank] += torch.eye(rank)
        theta[:, :rank, :rank] *= _ZOOMS.get(self.motion, 1.0)
        theta[:, :rank, rank] *= 0.2 if self.motion == "inside" else 0.7
        if self.motion == "squashed":  # singular: the whole output lands on one line
            theta[:, :rank, 0] = 0
        theta[:, rank] = 0.3 * theta[:, rank] + torch.eye(rank + 1)[rank]
        return (theta if self.motion == "projective" else theta[:, :rank]).double()

    def _normalized_grid(self):
        shape = (self.maps or self.batch, *self.size, self.rank)
        if self.motion == "random":
            return 2.6 * torch.rand(shape, generator=self.generator("grid")).double() - 1.3
        if self.motion != "flow":
            return reference.affine_grid(self._theta(), self.size, self.align_corners)
        identity = torch.eye(self.rank, self.rank + 1).double()[None]
        waves = torch.sin(5 * reference.affine_grid(self._theta(), self.size))
        return reference.affine_grid(identity, self.size) + 0.08 * waves

    def _to_pixels(self, grid):
        lengths = torch.tensor(self.shape[:1:-1])
        return (grid * (lengths - int(self.align_corners)) + lengths - 1) / 2

    def _output_pixels(self):
        axes = torch.meshgrid(*map(torch.arange, self.size), indexing="ij")
        return torch.stack(axes[::-1], dim=-1)

    def _coordinates(self):
        if self.op in ("warp", "affine_grid"):
            return self._theta()
        kind = self.options.get("coordinates", "normalized")
        if kind == "normalized":
            return self._normalized_grid()
        pixels = self._to_pixels(self._normalized_grid())
        return pixels if kind == "pixel" else pixels - self._output_pixels()

    def positions_px(self, coordinates):
        """Where the float64 `coordinates` of this case point: (N, *size, D)."""
        kind = self.options.get("coordinates", "normalized")
        if self.op == "warp":
            coordinates = reference.affine_grid(coordinates, self.size, self.align_corners)
        if kind == "normalized":
            return self._to_pixels(coordinates)
        return coordinates if kind == "pixel" else coordinates + self._output_pixels()

    def tensors(self, device="cpu"):
        """The differentiable arguments by name, in the order that `function` takes them."""
        precise = torch.promote_types(self.dtype, torch.float32)
        tensors = {}
        if self.op != "affine_grid":
            shape = (self.batch, self.shape[1], *self.size) if self.op == "splat" else self.shape
            image = self.noise("image", shape, self.dtype)
            tensors["image"] = arrange(image.to(device), self.layout)
        if self.op != "resize":
            layout = self.layout.removesuffix("channels_last").rstrip("_") or "planar"
            tensors["coordinates"] = arrange(self._coordinates().to(device, precise), layout)
        if self.channel_fill:
            tensors["fill"] = self.noise("fill", self.shape[1:2], self.dtype).to(device, precise)
        return tensors

    def function(self, library, device="cpu"):
        """This call into `stnkit.functional` or `stnkit.reference`, as a function of `tensors`."""
        op, options = getattr(library, self.op), dict(self.options)
        if self.index is not None:
            options["index"] = torch.tensor(self.index, device=device)
        if self.op == "splat":
            options["size"] = self.shape[2:]
            if self.index is not None or self.shape[0] != self.batch:
                options["batch_size"] = self.shape[0]
        elif self.op != "grid_sample" and "scale_factor" not in options:
            options["size"] = self.size
        if self.channel_fill:
            return lambda image, coordinates, fill: op(image, coordinates, fill=fill, **options)
        return lambda *tensors: op(*tensors, **options)


def resize_case(shape, size=None, **options):
    if size is None:
        factors = options["scale_factor"]
        size = tuple(math.floor(n * f) for n, f in zip(shape[2:], factors, strict=True))
    return Case("resize", shape, size, options)
