"""Spatial transformers with several heads or steps.

Each takes `SpatialTransformer`'s arguments, and one or two keywords of its own.
"""

from typing import Any

import torch
from torch import Tensor, nn

from stnkit._settings import check_count
from stnkit.nn.transformer import SpatialTransformer, zero_last_layer
from stnkit.nn.transforms import MatrixMap, Transform


class ParallelTransformer(SpatialTransformer):
    """Takes `heads` crops of each image in one call, with no copy of the image.

    The localiser gives the parameters of one head after another. The output is
    (N, heads * C, *size), and `localize` returns N * heads transforms, image by image.

    Example:
        >>> from stnkit import Attention
        >>> localizer = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 4 * 3))
        >>> transformer = ParallelTransformer(localizer, Attention(), (8, 8), heads=4)
        >>> transformer(torch.rand(5, 3, 16, 16)).shape
        torch.Size([5, 12, 8, 8])
    """

    part = "head"

    def __init__(self, *args: Any, heads: int = 2, **options: Any) -> None:
        super().__init__(*args, **options)
        self.num_crops = check_count("heads", heads)
        self.num_localizer_outputs *= heads

    def localize(self, input: Tensor, guide: Tensor | None = None) -> Transform:
        return self._describe(self._predict(input, guide).flatten(0, 1), input)

    def transforms(self, input: Tensor, guide: Tensor | None = None) -> list[Transform]:
        return [self._describe(head, input) for head in self._predict(input, guide).unbind(1)]

    def _predict(self, input: Tensor, guide: Tensor | None) -> Tensor:
        outputs: Tensor = self.localizer(input if guide is None else guide)
        if outputs.ndim < 2 or outputs.shape[1:].numel() != self.num_localizer_outputs:
            raise ValueError(
                f"the localizer's output must be (N, {self.num_localizer_outputs}), "
                f"got {tuple(outputs.shape)}"
            )
        return self._spread(outputs.flatten(1))

    def _spread(self, outputs: Tensor) -> Tensor:
        """From the localiser's output to parameters of shape (N, `num_crops`, P)."""
        return outputs.unflatten(1, (self.num_crops, -1))

    def _read(self, layer: nn.Module, input: Tensor, coordinates: Tensor) -> Tensor:
        images = input.shape[0]
        if coordinates.shape[0] != images * self.num_crops:  # One of `transforms`.
            return super()._read(layer, input, coordinates)
        index = torch.arange(coordinates.shape[0], device=input.device) // self.num_crops
        crops: Tensor = layer(input, coordinates, index)
        return crops.unflatten(0, (images, self.num_crops)).flatten(1, 2)


class RecurrentTransformer(ParallelTransformer):
    """A GRU emits one crop after another (Sønderby et al., 2015), laid out as parallel heads are.

    Args:
        steps: The number of crops.
        features: The width of the localiser's output, which the GRU reads at every step, and of
            the GRU's state.
    """

    part = "step"

    def __init__(self, *args: Any, steps: int = 3, features: int = 128, **options: Any) -> None:
        super().__init__(*args, heads=check_count("steps", steps), **options)
        self.num_localizer_outputs = check_count("features", features)
        self.cell = nn.GRUCell(features, features)
        self.head = nn.Linear(features, self.transform.num_parameters)
        self.start_at_identity()

    def start_at_identity(self) -> None:
        zero_last_layer(self.head)

    def _spread(self, outputs: Tensor) -> Tensor:
        states = [self.cell(outputs)]
        for _ in range(self.num_crops - 1):
            states.append(self.cell(outputs, states[-1]))
        parameters: Tensor = self.head(torch.stack(states, 1))
        return parameters


class InverseCompositionalTransformer(SpatialTransformer):
    """One localiser refines a transform over several `steps` (Lin and Lucey, 2017).

    At each step it reads the image as warped so far, at `size`, and its answer is composed with
    the transform. Every warp samples the original, so no blur builds up and no border is lost.
    A `guide` must cover the same field of view as the input, since it is warped too.
    """

    part = "step"

    def __init__(self, *args: Any, steps: int = 4, **options: Any) -> None:
        super().__init__(*args, **options)
        self.steps = check_count("steps", steps)

    def localize(self, input: Tensor, guide: Tensor | None = None) -> Transform:
        return self.transforms(input, guide)[-1]

    def transforms(self, input: Tensor, guide: Tensor | None = None) -> list[Transform]:
        guide = input if guide is None else guide
        rank = len(self.size)
        dtype = torch.promote_types(guide.dtype, torch.float32)
        identity = torch.eye(rank, rank + 1, dtype=dtype, device=guide.device)[None]
        so_far: list[Transform] = []
        for _ in range(self.steps):
            current = so_far[-1] if so_far else MatrixMap(identity, self.align_corners)
            update = self._describe(self.localizer(self.sample(guide, current)), input)
            so_far.append(current @ update if so_far else update)
        return so_far
