"""Small networks that serve as baselines, localisers and classifiers."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from stnkit._settings import check_count, check_counts, check_flag, check_number

NetworkFactory = Callable[..., nn.Module]
"""Called with the keywords `input_shape` and `num_outputs`."""


class FullyConnected(nn.Sequential):
    """Linear layers with ReLU between them, on the flattened input.

    Args:
        input_shape: The shape of one input.
        num_outputs: The width of the last layer.
        hidden: The width of each hidden layer.
        batch_norm: Normalise before each ReLU.
        dropout: The share of each hidden layer's outputs that training drops.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        hidden: Sequence[int],
        batch_norm: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(nn.Flatten())
        check_flag("batch_norm", batch_norm)
        check_number("dropout", dropout, 0, 1)
        features = math.prod(input_shape)
        for width in check_counts("hidden", hidden):
            self.append(nn.Linear(features, width, bias=not batch_norm))
            self.extend([nn.BatchNorm1d(width), nn.ReLU()] if batch_norm else [nn.ReLU()])
            if dropout:
                self.append(nn.Dropout(dropout))
            features = width
        self.append(nn.Linear(features, num_outputs))


class ConvNet(nn.Sequential):
    """Stages of convolution, max pooling and ReLU, then `FullyConnected`.

    Args:
        input_shape: (C, H, W) or (C, D, H, W) of one input.
        num_outputs: The width of the last layer.
        channels: The number of filters in each stage.
        kernel_sizes: The side of each stage's filters.
        hidden: The width of each hidden linear layer.
        pools: The side of each stage's pooling window, or 1 for none. By default, 2.
        strides: The stride of each stage's convolution. By default, 1.
        padding: Pad each convolution by half its filter.
        ceil_mode: Keep the pooling windows that overhang the edge.
        batch_norm: As in `FullyConnected`, like `dropout`, and in the stages too.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channels: Sequence[int],
        kernel_sizes: Sequence[int],
        hidden: Sequence[int],
        pools: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        padding: bool = False,
        ceil_mode: bool = False,
        batch_norm: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        channels = check_counts("channels", channels)
        count = len(channels)
        kernel_sizes = check_counts("kernel_sizes", kernel_sizes, count)
        pools = check_counts("pools", [2] * count if pools is None else pools, count)
        strides = check_counts("strides", [1] * count if strides is None else strides, count)
        rounded = math.ceil if check_flag("ceil_mode", ceil_mode) else math.floor
        volumes = len(input_shape) == 4
        depth, *size = check_counts("input_shape", input_shape, 4 if volumes else 3)
        convolution = nn.Conv3d if volumes else nn.Conv2d
        for filters, kernel, pool, stride in zip(
            channels, kernel_sizes, pools, strides, strict=True
        ):
            border = kernel // 2 if check_flag("padding", padding) else 0
            size = [rounded(((side + 2 * border - kernel) // stride + 1) / pool) for side in size]
            if min(size) < 1:
                raise ValueError(
                    f"kernel_sizes must leave at least one pixel of a {tuple(input_shape)} input "
                    f"after pooling, got {list(kernel_sizes)}"
                )
            self.append(convolution(depth, filters, kernel, stride, border, bias=not batch_norm))
            # Pooling commutes with ReLU, and going first leaves it a quarter of the work.
            if pool > 1:
                self.append((nn.MaxPool3d if volumes else nn.MaxPool2d)(pool, ceil_mode=ceil_mode))
            if batch_norm:
                self.append((nn.BatchNorm3d if volumes else nn.BatchNorm2d)(filters))
            self.append(nn.ReLU())
            depth = filters
        self.append(FullyConnected((depth, *size), num_outputs, hidden, batch_norm, dropout))
        # CPU pooling is vectorised, and tensor cores are fed, only in this layout.
        self.to(memory_format=torch.channels_last_3d if volumes else torch.channels_last)

    def forward(self, input: Tensor) -> Tensor:
        # With one channel only the strides show the layout, and cuDNN's backward would copy.
        if input.shape[1] == 1:
            input = input.squeeze(1).unsqueeze(-1).movedim(-1, 1)
        output: Tensor = super().forward(input)
        return output


class PerPosition(nn.Module):
    """Reads a whole sequence at once: one network gives logits (N, `num_outputs`, `length`).

    Args:
        input_shape: The shape of one input.
        num_outputs: The number of classes.
        length: The number of labels of each input.
        network: Makes the network.
    """

    def __init__(
        self, input_shape: Sequence[int], num_outputs: int, length: int, network: NetworkFactory
    ) -> None:
        super().__init__()
        self.length = check_count("length", length)
        self.network = network(input_shape=input_shape, num_outputs=num_outputs * length)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(images).unflatten(1, (-1, self.length))
        return logits
