"""The Lightning data module for a folder with one subfolder of images for each class."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from stnkit._settings import check_count, check_counts
from stnkit.data.datasets import ImageDatasets
from stnkit.data.loading import held_out_count
from stnkit.images import composed, find_images, is_hidden, read_image

_SPLIT_FOLDERS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}

ByClass = dict[str, list[str]]
"""For each class, the paths of its images from the class's folder on, such as `cat/1.jpg`."""


class ImageFolder(ImageDatasets):
    """Images in `root/CLASS/`, or in `root/train/CLASS/` beside `val` and `test`.

    A split with no folder is held out of each class by a hash of the file's name. Beside `train`,
    a lone `val` is the test data, as is usual for ImageNet.

    Args:
        root: The folder.
        size: (H, W) that every image is stretched to.
        channels: 1 for grey or 3 for RGB.
        classes: The names in the order of their numbers. By default, sorted as found.
        cuts: For each class, the hashes below which an image is test and validation data. By
            default they are placed to hold out the two fractions. A class with none is all test.
        options: As for `ImageDatasets`.

    Attributes:
        pinned: `classes` and `cuts`. Given them again, no image changes its class or its split,
            whatever files have been added or removed.
    """

    def __init__(
        self,
        root: str | Path,
        size: Sequence[int],
        channels: int = 3,
        validation_fraction: float = 0.15,
        test_fraction: float = 0.15,
        classes: Sequence[str] | None = None,
        cuts: Mapping[str, Sequence[int]] | None = None,
        **options: Any,
    ) -> None:
        size = check_counts("size", size, 2)
        if check_count("channels", channels) not in (1, 3):
            raise ValueError(f"channels must be 1 or 3, got {channels}")
        folders = _split_folders(Path(root).expanduser())
        found = {split: _list_classes(folder) for split, folder in folders.items()}
        classes = sorted(found["train"]) if classes is None else [str(name) for name in classes]
        if len(classes) < 2:
            raise ValueError(f"{folders['train']} must hold at least two classes, got {classes}")
        for split, by_class in found.items():
            if unknown := sorted(set(by_class) - set(classes)):
                raise ValueError(
                    f"{folders[split] / unknown[0]} is not a class of the training data"
                )

        fractions = {"test": test_fraction, "validation": validation_fraction}
        missing = {split: share for split, share in fractions.items() if split not in found}
        fresh = cuts is None
        if cuts is None:
            cuts = {name: _place_cuts(paths, missing) for name, paths in found["train"].items()}

        files = {
            split: _Files(folders.get(split, folders["train"]), channels, size)
            for split in ("train", *fractions)
        }
        for split, by_class in found.items():
            for label, name in enumerate(classes):
                for path in by_class.get(name, ()):
                    held = _held_out_for(path, cuts.get(name)) if split == "train" else split
                    # An image held out for a split that now has a folder is left out.
                    if held == split or held in missing:
                        files[held].paths.append(path)
                        files[held].labels.append(label)
        if fresh and (empty := [split for split in missing if not files[split].paths]):
            raise ValueError(
                f"{folders['train']} has too few images to hold out {empty[0]} data: "
                "a class needs at least 3"
            )
        super().__init__(
            files["train"], files["validation"], files["test"], classes, size, channels, **options
        )
        self.pinned = {"classes": classes, "cuts": {name: list(cuts[name]) for name in cuts}}


@dataclass
class _Files:
    folder: Path
    channels: int
    size: Sequence[int]
    paths: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path = os.path.join(self.folder, self.paths[index])
        return read_image(path, self.channels, self.size), self.labels[index]


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name) and path.is_dir())


def _split_folders(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder")
    subfolders = _subfolders(root)
    named = [path for path in subfolders if path.name.lower() in _SPLIT_FOLDERS]
    splits = {_SPLIT_FOLDERS[path.name.lower()]: path for path in named}
    # Among `bus` and `car`, `train` is a class.
    if "train" not in splits or (len(splits) == 1 and len(subfolders) > 1):
        return {"train": root}
    if len(named) > len(splits):
        raise ValueError(f"{root} has two folders for one split: {[path.name for path in named]}")
    if "test" not in splits and "validation" in splits:
        splits["test"] = splits.pop("validation")
    return splits


def _list_classes(folder: Path) -> ByClass:
    by_class: ByClass = {}
    for subfolder in _subfolders(folder):
        if paths := [f"{subfolder.name}/{path}" for path in find_images(subfolder)]:
            by_class.setdefault(composed(subfolder.name), []).extend(paths)
    if not by_class:
        raise FileNotFoundError(f"{folder} must hold one folder of images for each class")
    return {name: sorted(paths, key=composed) for name, paths in by_class.items()}


def _hash(path: str) -> int:
    # Without the extension, so that a picture saved in two formats stays on one side of a cut.
    name = os.fsencode(composed(os.path.splitext(path)[0]))
    return int.from_bytes(hashlib.sha256(name).digest()[:7], "big")


def _place_cuts(paths: Sequence[str], fractions: Mapping[str, float]) -> list[int]:
    if sum(map(float, fractions.values())) >= 1:
        raise ValueError(f"the held-out fractions must leave some training data, got {fractions}")
    hashes = sorted({_hash(path) for path in paths})
    cuts, held = [], 0
    for split in ("test", "validation"):
        if split in fractions:
            held = min(held + held_out_count(split, fractions[split], len(hashes)), len(hashes) - 1)
        cuts.append(hashes[held] if held else 0)
    return cuts


def _held_out_for(path: str, cuts: Sequence[int] | None) -> str:
    if cuts is None:
        return "test"
    test, validation = cuts
    value = _hash(path)
    return "test" if value < test else "validation" if value < validation else "train"
