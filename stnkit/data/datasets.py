"""The Lightning data module for any data sets of (image, label) pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Subset

from stnkit._settings import check_count, check_counts
from stnkit.data.loading import ItemData, Items, held_out_count
from stnkit.images import ImageError, fit, to_tensor

Augmentation = Callable[[Tensor], Tensor]


class ImageDatasets(ItemData):
    """Map-style data sets, such as torchvision's, whose items are an image and a class number.

    An image is a Pillow image, an array of (H, W) or (H, W, C), or a tensor of (C, *spatial).
    uint8 and uint16 values are scaled to [0, 1], and floats are kept.

    Args:
        train: The training data.
        validation: By default, `validation_fraction` of `train` is held out.
        test: By default, `test_fraction` of `train` is held out.
        classes: Their names or their number. By default `train.classes` or `train.num_classes`.
        size: The spatial size that every image is stretched to. By default the first one's.
        channels: By default the first image's.
        batch_size: Images in a training batch, on each device.
        evaluation_batch_size: Images in a validation or test batch.
        augment: Applied to each training image, once it is a float tensor of `size`.
        workers: Loading processes for each device. By default one a core, up to 8.
        seed: Decides the training order and augmentation. The splits do not depend on it.
        split_length: The length that `train` had when a run held images out of it.

    Attributes:
        pinned: The arguments with which a checkpoint's run finds the same data again.
    """

    def __init__(
        self,
        train: Items,
        validation: Items | None = None,
        test: Items | None = None,
        classes: Sequence[str] | int | None = None,
        size: Sequence[int] | None = None,
        channels: int | None = None,
        batch_size: int = 32,
        evaluation_batch_size: int = 64,
        validation_fraction: float = 0.15,
        test_fraction: float = 0.15,
        augment: Augmentation | None = None,
        workers: int | None = None,
        seed: int = 0,
        split_length: int | None = None,
    ) -> None:
        super().__init__(batch_size, evaluation_batch_size, workers, seed)
        if not (augment is None or callable(augment)):
            raise TypeError(f"augment must be callable, or have a _target_, got {augment!r}")
        self.augment = augment
        self.classes = _class_names(train, classes)
        self.num_classes = len(self.classes)

        if size is None or channels is None:
            first = _natural_shape(train[0][0])
            channels, size = first[0] if channels is None else channels, size or first[1:]
        self.input_shape = (check_count("channels", channels), *check_counts("size", size))

        self.pinned: dict[str, Any] = {}
        if validation is None or test is None:
            if split_length not in (None, len(train)):
                raise ValueError(
                    f"train had {split_length} images and now has {len(train)}, so those held out "
                    "of it would include some that the model was trained on"
                )
            self.pinned["split_length"] = len(train)

        self.splits = {"train": train}
        order = np.random.default_rng(0).permutation(len(train)).tolist()
        for name, given, fraction in [
            ("test", test, test_fraction),
            ("validation", validation, validation_fraction),
        ]:
            if given is None:
                count = held_out_count(name, fraction, len(train))
                given, order = Subset(train, sorted(order[:count])), order[count:]  # type: ignore[arg-type]
                self.splits["train"] = Subset(train, sorted(order))  # type: ignore[arg-type]
                if not order:
                    raise ValueError(f"{len(train)} images are too few to hold some out for {name}")
            self.splits[name] = given

    def items(self, split: str) -> Items:
        if not len(self.splits[split]):
            raise ImageError(f"the {split} data has no images")
        augment = self.augment if split == "train" else None
        return _Prepared(split, self.splits[split], self.input_shape, self.num_classes, augment)


def _class_names(train: Any, given: Sequence[str] | int | None) -> list[str]:
    sources = (given, getattr(train, "classes", None), getattr(train, "num_classes", None))
    classes = next((source for source in sources if source is not None), None)
    if classes is None:
        raise ValueError(
            f"{type(train).__name__} does not list its classes: set data.classes to their number "
            "or their names"
        )
    if isinstance(classes, int | float | str):
        classes = range(check_count("classes", classes, minimum=2))
    # ImageNet gives each class several names.
    return [str(name[0] if isinstance(name, tuple) else name) for name in classes]


def _natural_shape(image: Any) -> tuple[int, ...]:
    if isinstance(image, Image.Image):
        return (1 if Image.getmodebase(image.mode) == "L" else 3, image.height, image.width)
    return tuple(_channels_first(image).shape)


def _channels_first(image: Any) -> Tensor:
    if isinstance(image, np.ndarray):
        return torch.tensor(np.ascontiguousarray(np.atleast_3d(image))).movedim(-1, 0)
    if not isinstance(image, Tensor):
        raise TypeError(f"an image must be a Pillow image, array or tensor, got {type(image)}")
    return image.as_subclass(Tensor) if image.ndim > 2 else image[None]


@dataclass
class _Prepared:
    split: str
    items: Items
    shape: tuple[int, ...]
    num_classes: int
    augment: Augmentation | None

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        item = self.items[index]
        try:
            image, label = item
            image = self._standardize(image)
            if self.augment is not None:
                image = self.augment(image)
            if tuple(image.shape) != self.shape:
                raise ValueError(f"the image must be {self.shape}, got {tuple(image.shape)}")
            if not 0 <= int(label) < self.num_classes or int(label) != label:
                raise ValueError(f"the label must be from 0 to {self.num_classes - 1}, got {label}")
        except (TypeError, ValueError) as error:
            raise ImageError(f"item {index} of the {self.split} data: {error}") from error
        return image, int(label)

    def _standardize(self, image: Any) -> Tensor:
        channels, *size = self.shape
        if isinstance(image, Image.Image):
            return to_tensor(image, channels, size)
        pixels = _channels_first(image)
        if pixels.dtype in (torch.uint8, torch.uint16):
            pixels = pixels.float() / torch.iinfo(pixels.dtype).max
        elif not pixels.is_floating_point():
            raise TypeError(f"pixels must be floats, uint8 or uint16, got {pixels.dtype}")
        pixels = fit(pixels.float(), size)
        return pixels.expand(channels, *size) if len(pixels) == 1 else pixels
