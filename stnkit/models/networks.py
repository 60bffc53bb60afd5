"""Small networks that serve as baselines, localisers and classifiers."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from stnkit._settings import check_counts


class FullyConnected(nn.Sequential):
    """Linear layers with ReLU between them, on the flattened input.

    Args:
        input_shape: The shape of one input.
        num_outputs: The width of the last layer.
        hidden: The width of each hidden layer.
    """

    def __init__(self, input_shape: Sequence[int], num_outputs: int, hidden: Sequence[int]) -> None:
        super().__init__(nn.Flatten())
        features = math.prod(input_shape)
        for width in check_counts("hidden", hidden):
            self.extend([nn.Linear(features, width), nn.ReLU()])
            features = width
        self.append(nn.Linear(features, num_outputs))


class ConvNet(nn.Sequential):
    """Stages of unpadded convolution, 2x2 max pooling and ReLU, then `FullyConnected`.

    Args:
        input_shape: (C, H, W) of one input.
        num_outputs: The width of the last layer.
        channels: The number of filters in each stage.
        kernel_sizes: The side of each stage's filters.
        hidden: The width of each hidden linear layer.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channels: Sequence[int],
        kernel_sizes: Sequence[int],
        hidden: Sequence[int],
    ) -> None:
        super().__init__()
        channels = check_counts("channels", channels)
        kernel_sizes = check_counts("kernel_sizes", kernel_sizes, len(channels))
        depth, *size = check_counts("input_shape", input_shape, 3)
        for filters, kernel in zip(channels, kernel_sizes, strict=True):
            size = [(side - kernel + 1) // 2 for side in size]
            if min(size) < 1:
                raise ValueError(
                    f"kernel_sizes must leave at least one pixel of a {tuple(input_shape)} input "
                    f"after pooling, got {list(kernel_sizes)}"
                )
            # Pooling commutes with ReLU, and going first leaves it a quarter of the work.
            self.extend([nn.Conv2d(depth, filters, kernel), nn.MaxPool2d(2), nn.ReLU()])
            depth = filters
        self.append(FullyConnected((depth, *size), num_outputs, hidden))
        # CPU pooling is vectorised, and tensor cores are fed, only in this layout.
        self.to(memory_format=torch.channels_last)
