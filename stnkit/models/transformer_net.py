"""A classifier behind a spatial transformer."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from stnkit._settings import check_count, check_counts, check_flag, check_number
from stnkit.functional._arguments import FillLike
from stnkit.models.networks import NetworkFactory
from stnkit.nn.layers import AntialiasResize
from stnkit.nn.parameterization import Parameterization
from stnkit.nn.transformer import SpatialTransformer, zero_last_layer

SizeSetting = Sequence[int] | float | None
"""A spatial size, a fraction of the input's such as 0.5, or None for the input's."""


class TransformerNet(nn.Module):
    """Localises on a shrunken copy of the image, samples the original and classifies the result.

    Args:
        input_shape: (C, *spatial) of one image.
        num_outputs: The number of classes.
        localizer: Makes the network that predicts the transform. Its last layer is zeroed, so
            that training starts at the identity.
        transform: The family of transforms.
        classifier: Makes the network that reads the warped image.
        localizer_size: The spatial size that the localiser sees.
        size: The spatial size that the transformer samples.
        mode: As in `SpatialTransformer`, like `padding_mode`, `align_corners`, `fused`, `fill`
            and `antialias`.
        arrangement: `SpatialTransformer`, or a subclass with its own keywords bound.
        pool: Average each crop over windows of this side before the classifier.
        separate_localizers: Give each parallel head a network of its own.
        sequence: Classify each crop by itself, into logits (N, `num_outputs`, crops). If false,
            the classifier reads all crops together, as channels.
        shared_layers: The localiser reads what this many first layers of the classifier, an
            `nn.Sequential`, make of the shrunken image (Finnveden et al., 2020).
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        localizer: NetworkFactory,
        transform: Parameterization,
        classifier: NetworkFactory,
        localizer_size: SizeSetting = None,
        size: SizeSetting = None,
        mode: str = "bilinear",
        padding_mode: str | Sequence[str] = "zeros",
        align_corners: bool = False,
        fused: bool = True,
        *,
        fill: FillLike = 0.0,
        antialias: bool | None = None,
        arrangement: Callable[..., SpatialTransformer] = SpatialTransformer,
        pool: int = 1,
        separate_localizers: bool = False,
        sequence: bool = False,
        shared_layers: int = 0,
    ) -> None:
        super().__init__()
        channels, *input_size = input_shape
        size = _resolve_size("size", size, input_size)
        seen = _resolve_size("localizer_size", localizer_size, input_size)
        self.sequence = check_flag("sequence", sequence)
        self.shared_layers = check_count("shared_layers", shared_layers, 0)
        # Filled below: only the arrangement knows how many outputs it needs.
        stages = nn.Sequential()
        self.transformer = arrangement(
            stages,
            transform,
            size,
            mode,
            padding_mode,
            check_flag("align_corners", align_corners),
            fill=fill,
            antialias=None if antialias is None else check_flag("antialias", antialias),
            fused=check_flag("fused", fused),
        )
        if check_count("pool", pool) > min(size):
            raise ValueError(f"pool must be at most the size, {size}, got {pool}")
        pooling = (nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d)[len(size) - 1]
        self.pool = pooling(pool) if pool > 1 else nn.Identity()
        depth = channels * (1 if sequence else self.transformer.num_crops)
        self.classifier = classifier(
            input_shape=(depth, *[side // pool for side in size]), num_outputs=num_outputs
        )

        seen_shape = (channels, *seen)
        if shared_layers:
            self.shrink = AntialiasResize(seen)
            seen_shape = self._guide_shape(input_shape, depth)
        # An inverse compositional localiser reads warps, which have another size than the input.
        if len(seen_shape) == len(input_shape):
            stages.append(_ResizeIfNeeded(seen_shape[1:]))
        outputs = self.transformer.num_localizer_outputs
        if check_flag("separate_localizers", separate_localizers):
            stages.append(self._one_for_each_head(localizer, seen_shape))
        else:
            stages.append(localizer(input_shape=seen_shape, num_outputs=outputs))
        self.transformer.start_at_identity()

    def _one_for_each_head(self, localizer: NetworkFactory, shape: Sequence[int]) -> nn.Module:
        transformer = self.transformer
        if transformer.part != "head":
            raise ValueError(
                f"separate_localizers needs parallel heads, got {type(transformer).__name__}"
            )
        return _SideBySide(
            localizer(input_shape=shape, num_outputs=transformer.transform.num_parameters)
            for _ in range(transformer.num_crops)
        )

    def _guide_shape(self, input_shape: Sequence[int], depth: int) -> tuple[int, ...]:
        classifier = self.classifier
        if not isinstance(classifier, nn.Sequential) or self.shared_layers >= len(classifier):
            raise ValueError(
                "shared_layers needs a classifier that is an nn.Sequential of more layers, "
                f"got {self.shared_layers} of a {type(classifier).__name__}"
            )
        if depth != input_shape[0]:
            raise ValueError("shared_layers needs a classifier that reads one crop at a time")
        classifier.eval()
        with torch.no_grad():
            shape = self._guide(torch.zeros(1, *input_shape)).shape[1:]
        classifier.train()
        return tuple(shape)

    def _guide(self, images: Tensor) -> Tensor:
        features: Tensor = self.shrink(images)
        for layer in itertools.islice(self.classifier.children(), self.shared_layers):
            features = layer(features)
        return features

    def forward(self, images: Tensor) -> Tensor:
        guide = self._guide(images) if self.shared_layers else None
        crops = self.pool(self.transformer(images, guide))
        logits: Tensor
        if self.sequence:
            count = self.transformer.num_crops
            each = crops.unflatten(1, (count, -1)).flatten(0, 1)
            logits = self.classifier(each).unflatten(0, (-1, count)).movedim(1, -1)
        else:
            logits = self.classifier(crops)
        return logits


class _ResizeIfNeeded(nn.Module):
    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.size = tuple(size)
        self.resize = AntialiasResize(size)

    def forward(self, images: Tensor) -> Tensor:
        return images if images.shape[2:] == self.size else self.resize(images)


class _SideBySide(nn.ModuleList):
    def __init__(self, networks: Iterable[nn.Module]) -> None:
        super().__init__(networks)
        for network in self:
            zero_last_layer(network)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([network(images).flatten(1) for network in self], 1)


def _resolve_size(name: str, setting: SizeSetting, input_size: Sequence[int]) -> tuple[int, ...]:
    if setting is None:
        return tuple(input_size)
    if isinstance(setting, float):
        share = check_number(f"{name}, as a fraction of the input's,", setting, 0, 1)
        return tuple(max(1, round(side * share)) for side in input_size)
    return check_counts(name, setting, len(input_size))
