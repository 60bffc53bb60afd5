"""Networks that keep the layout of an image: a field of displacements, or a heat map."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stnkit._settings import check_count, check_counts
from stnkit.nn.operators import Operators

_LEAK = 0.2


class UNet(nn.Module):
    """Halves the image at each level and doubles it again, with a skip connection at each size.

    Args:
        input_shape: (C, H, W) or (C, D, H, W) of one input. Any size works.
        num_outputs: The channels of the output.
        channels: The filters of each level.
        output_level: How many halvings, rounded up, smaller than the input the output is.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channels: Sequence[int] = (16, 32, 32, 32),
        output_level: int = 1,
    ) -> None:
        super().__init__()
        volumes = len(input_shape) == 4
        depth = check_counts("input_shape", input_shape, 4 if volumes else 3)[0]
        widths = [depth, *check_counts("channels", channels)]
        if check_count("output_level", output_level, 0) >= len(channels):
            raise ValueError(
                f"output_level must be below the {len(channels)} levels, got {output_level}"
            )
        convolution = nn.Conv3d if volumes else nn.Conv2d

        def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            layer = convolution(inputs, outputs, 3, stride, padding=1)
            nn.init.kaiming_normal_(layer.weight, _LEAK)
            return nn.Sequential(layer, nn.LeakyReLU(_LEAK, inplace=True))

        self.down = nn.ModuleList(block(*pair, 2) for pair in zip(widths, channels, strict=False))
        self.up = nn.ModuleList()
        depth = widths[-1]
        for level in reversed(range(output_level, len(channels))):
            self.up.append(block(depth + widths[level], widths[level + 1]))
            depth = widths[level + 1]
        self.head = nn.Sequential(
            block(depth, channels[0]), convolution(channels[0], num_outputs, 3, padding=1)
        )
        self.to(memory_format=torch.channels_last_3d if volumes else torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        skips = [images]
        for block in self.down:
            skips.append(block(skips[-1]))
        features = skips.pop()
        for block in self.up:
            skip = skips.pop()
            features = block(torch.cat([F.interpolate(features, skip.shape[2:]), skip], 1))
        output: Tensor = self.head(features)
        return output


class HeatMapCentroid(nn.Module):
    """A localiser of points: the centroid of a `UNet`'s heat map (after Esteves et al., 2018).

    Args:
        input_shape: As in `UNet`, like `channels`.
        num_outputs: D for each point, in normalized units.
    """

    def __init__(
        self, input_shape: Sequence[int], num_outputs: int, channels: Sequence[int] = (16, 16)
    ) -> None:
        super().__init__()
        points, rest = divmod(num_outputs, len(input_shape) - 1)
        if rest:
            raise ValueError(
                "a centroid suits transforms whose parameters are points, such as LogPolar and "
                f"Translation, got {num_outputs} parameters"
            )
        self.heat = UNet(input_shape, points, channels)
        self.operators = Operators()

    def forward(self, images: Tensor) -> Tensor:
        heat = self.heat(images)
        shares = heat.flatten(2).softmax(2, torch.promote_types(heat.dtype, torch.float32))
        centres = self.operators.identity_grid(heat.shape[2:], shares, False).flatten(0, -2)
        centroids: Tensor = (shares[..., None] * centres).sum(2).flatten(1)
        return centroids
