"""The spatial transformer: predict a transform from an image, then sample the image with it."""

from collections.abc import Sequence

from torch import Tensor, nn

from stnkit.functional._arguments import FillLike
from stnkit.nn.layers import AffineGrid, GridSampler, Warp
from stnkit.nn.transforms import Parameterization, Transform


class SpatialTransformer(nn.Module):
    """Warps each image by a transform that a network predicts from it (Jaderberg et al., 2015).

    Args:
        localizer: Maps (N, C, *spatial) to (N, `transform.num_parameters`). Zeros mean the
            identity, so start its last layer at zero weights and zero bias.
        transform: The family of transforms, such as `Affine()`.
        size: The spatial size of the output.
        mode: As in `grid_sample`, like `padding_mode`, `align_corners`, `fill` and `antialias`.
        fused: Apply a matrix with `Warp`, which stores no grid. If false, compose `AffineGrid`
            and `GridSampler`. The values and the state dict are the same either way.

    Example:
        >>> import torch
        >>> from stnkit import Affine
        >>> localizer = nn.Sequential(nn.Flatten(), nn.Linear(42 * 42, 6))
        >>> transformer = SpatialTransformer(localizer, Affine(), (28, 28))
        >>> transformer(torch.rand(8, 1, 42, 42)).shape
        torch.Size([8, 1, 28, 28])
    """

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
        antialias: bool = False,
        fused: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(transform, Parameterization):
            raise TypeError(
                f"transform must be a Parameterization such as Affine(), got {transform!r}"
            )
        self.localizer = localizer
        self.transform = transform
        self.size = size
        self.align_corners = align_corners
        self.fused = fused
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

    def localize(self, input: Tensor) -> Transform:
        """Return the transform predicted for each image."""
        transform: Transform = self.transform(self.localizer(input), self.align_corners)
        return transform

    def sample(self, input: Tensor, transform: Transform) -> Tensor:
        """Apply `transform` to `input`, which need not be the tensor that was localized."""
        output: Tensor
        if transform.matrix is None:
            output = self.sampler(input, transform.grid(self.size))
        elif self.fused:
            output = self.warp(input, transform.matrix)
        else:
            output = self.sampler(input, self.affine_grid(transform.matrix))
        return output

    def forward(self, input: Tensor) -> Tensor:
        return self.sample(input, self.localize(input))
