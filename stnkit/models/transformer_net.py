"""A classifier behind a spatial transformer."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from stnkit._settings import check_counts, check_flag
from stnkit.nn.layers import AntialiasResize
from stnkit.nn.transformer import SpatialTransformer
from stnkit.nn.transforms import Parameterization

NetworkFactory = Callable[..., nn.Module]
"""Called with the keywords `input_shape` and `num_outputs`."""


class TransformerNet(nn.Module):
    """Localises on a shrunken copy of the image, samples the original and classifies the result.

    Args:
        input_shape: (C, *spatial) of one image.
        num_outputs: The number of classes.
        localizer: Makes the network that predicts the transform. Its last linear layer is
            zeroed, so that training starts at the identity.
        transform: The family of transforms.
        classifier: Makes the network that reads the warped image.
        localizer_size: The spatial size that the localiser sees.
        size: The spatial size that the classifier sees.
        mode: As in `SpatialTransformer`, like `padding_mode`, `align_corners` and `fused`.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        localizer: NetworkFactory,
        transform: Parameterization,
        classifier: NetworkFactory,
        localizer_size: Sequence[int],
        size: Sequence[int],
        mode: str = "bilinear",
        padding_mode: str = "zeros",
        align_corners: bool = False,
        fused: bool = True,
    ) -> None:
        super().__init__()
        channels, rank = input_shape[0], len(input_shape) - 1
        localizer_size = check_counts("localizer_size", localizer_size, rank)
        size = check_counts("size", size, rank)
        regressor = localizer(
            input_shape=(channels, *localizer_size), num_outputs=transform.num_parameters
        )
        _zero_last_linear(regressor)
        self.transformer = SpatialTransformer(
            nn.Sequential(AntialiasResize(localizer_size), regressor),
            transform,
            size,
            mode,
            padding_mode,
            check_flag("align_corners", align_corners),
            fused=check_flag("fused", fused),
        )
        self.classifier = classifier(input_shape=(channels, *size), num_outputs=num_outputs)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.transformer(images))
        return logits


def _zero_last_linear(network: nn.Module) -> None:
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise ValueError(f"localizer must end in an nn.Linear, got {type(network).__name__}")
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
