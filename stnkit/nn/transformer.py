"""The spatial transformer: predict a transform from an image, then sample the image with it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stnkit.functional._arguments import FillLike, spatial_size
from stnkit.functional._batching import is_point_list
from stnkit.nn.layers import AffineGrid, GridSampler, Warp
from stnkit.nn.parameterization import Parameterization
from stnkit.nn.transforms import Transform


class SpatialTransformer(nn.Module):
    """Warps each image by a transform that a network predicts from it (Jaderberg et al., 2015).

    Args:
        localizer: Maps (N, C, *spatial) to (N, `num_localizer_outputs`). Zeros mean the
            identity, so start its last layer at zero, as `start_at_identity` does.
        transform: The family of transforms, such as `Affine()`.
        size: The spatial size of the output.
        mode: As in `grid_sample`, like `padding_mode`, `align_corners` and `fill`.
        antialias: Filter where the warp shrinks the image, as in `grid_sample`. By default it
            does, unless `mode` is nearest or the output is a single line.
        fused: Apply a matrix with `Warp`, which stores no grid. If false, compose `AffineGrid`
            and `GridSampler`. The values and the state dict are the same either way.

    Attributes:
        num_localizer_outputs: How many numbers the localiser must give for an image.
        num_crops: How many warps of an image `forward` returns, side by side along the channels.
        part: What `transforms` lists, if there are several: "head" or "step".

    Example:
        >>> from stnkit import Affine
        >>> localizer = nn.Sequential(nn.Flatten(), nn.Linear(42 * 42, 6))
        >>> transformer = SpatialTransformer(localizer, Affine(), (28, 28))
        >>> transformer(torch.rand(8, 1, 42, 42)).shape
        torch.Size([8, 1, 28, 28])
    """

    num_crops = 1
    part = ""

    def __init__(
        self,
        localizer: nn.Module,
        transform: Parameterization,
        size: Sequence[int],
        mode: str = "bilinear",
        padding_mode: str | Sequence[str] = "zeros",
        align_corners: bool = False,
        *,
        fill: FillLike = 0.0,
        antialias: bool | None = None,
        fused: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(transform, Parameterization):
            raise TypeError(
                f"transform must be a Parameterization such as Affine(), got {transform!r}"
            )
        self.localizer = localizer
        self.transform = transform
        self.size = spatial_size(size, transform.rank)
        self.align_corners = align_corners
        self.fused = fused
        self.num_localizer_outputs = transform.num_parameters
        if antialias is None:
            antialias = mode != "nearest" and not is_point_list(self.size, transform.rank)
        if fused:
            self.warp = Warp(
                size, mode, padding_mode, align_corners, fill=fill, antialias=antialias
            )
        else:
            self.affine_grid = AffineGrid(size, align_corners)
        # Also when fused: a transform that has no matrix goes through its grid.
        self.sampler = GridSampler(
            mode, padding_mode, align_corners, fill=fill, antialias=antialias
        )

    def start_at_identity(self) -> None:
        """Zero the last layer of the localiser."""
        zero_last_layer(self.localizer)

    def localize(self, input: Tensor, guide: Tensor | None = None) -> Transform:
        """Return the transform predicted for each image, from `guide` if one is given."""
        return self._describe(self.localizer(input if guide is None else guide), input)

    def transforms(self, input: Tensor, guide: Tensor | None = None) -> list[Transform]:
        """Return a batch of N for each head or step. `forward` samples the last `num_crops`."""
        return [self.localize(input, guide)]

    def sample(self, input: Tensor, transform: Transform) -> Tensor:
        """Apply `transform` to `input`, which need not be the tensor that was localized."""
        if transform.matrix is None:
            return self._read(self.sampler, input, transform.grid(self.size))
        if self.fused:
            return self._read(self.warp, input, transform.matrix)
        return self._read(self.sampler, input, self.affine_grid(transform.matrix))

    def forward(
        self,
        input: Tensor,
        guide: Tensor | None = None,
        *,
        transforms: Sequence[Transform] | None = None,
    ) -> Tensor:
        """Warp `input`. The localiser reads `guide`, such as deep features, or else `input`.

        Given the result of `transforms` for these arguments, the localiser does not run again.
        """
        if transforms is None:
            return self.sample(input, self.localize(input, guide))
        return torch.cat([self.sample(input, each) for each in transforms[-self.num_crops :]], 1)

    def _describe(self, parameters: Tensor, input: Tensor) -> Transform:
        if input.ndim != len(self.size) + 2:
            raise ValueError(
                f"input must be (N, C) and {len(self.size)} spatial axes, got {tuple(input.shape)}"
            )
        transform: Transform = self.transform(parameters, self.align_corners, input.shape[2:])
        return transform

    def _read(self, layer: nn.Module, input: Tensor, coordinates: Tensor) -> Tensor:
        output: Tensor = layer(input, coordinates)
        return output


def zero_last_layer(network: nn.Module) -> None:
    """Zero the linear or convolutional layer that `network` registered last."""
    kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
    layers = [layer for layer in network.modules() if isinstance(layer, kinds)]
    if not layers:
        raise ValueError(
            f"localizer must end in an nn.Linear or a convolution, got {type(network).__name__}"
        )
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
