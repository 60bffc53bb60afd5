"""The undistorted data sets, each split once and for all into train, validation and test."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torchvision.datasets import MNIST, FashionMNIST

from stnkit.functional import resize

_DOWNLOAD_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class LabelledImages:
    images: Tensor
    """(N, C, H, W), float32 from 0 to 1."""
    labels: Tensor
    """(N,), int64."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, selection: slice | Tensor) -> "LabelledImages":
        return LabelledImages(self.images[selection], self.labels[selection])

    def to(self, device: torch.device) -> "LabelledImages":
        return LabelledImages(self.images.to(device), self.labels.to(device))


@dataclass(frozen=True)
class Splits:
    train: LabelledImages
    validation: LabelledImages
    test: LabelledImages
    num_classes: int


def load_digits() -> Splits:
    """Return scikit-learn's 1,797 bundled 8x8 digits, enlarged to 24x24."""
    # scikit-learn takes a second to import, and only this data set needs it.
    from sklearn import datasets

    bundle = datasets.load_digits()
    images = torch.from_numpy(bundle.images).float().unsqueeze(1) / 16
    digits = LabelledImages(resize(images, (24, 24)), torch.from_numpy(bundle.target).long())
    order = torch.randperm(len(digits), generator=torch.Generator().manual_seed(0))
    test, validation, train = order.tensor_split([360, 630])
    return Splits(digits[train], digits[validation], digits[test], len(bundle.target_names))


def load_idx(dataset: type[MNIST], root: Path) -> Splits:
    """Return a torchvision MNIST-like data set. The last twelfth of its training file validates."""
    train, test = (_read_idx(dataset, root, train) for train in (True, False))
    cut = len(train) - len(train) // 12
    return Splits(train[:cut], train[cut:], test, len(dataset.classes))


def _read_idx(dataset: type[MNIST], root: Path, train: bool) -> LabelledImages:
    folder = root.absolute() / dataset.__name__ / "raw"
    names = [archive.removesuffix(".gz") for archive, _ in dataset.resources]
    # torchvision sets no timeout, so a firewall that drops packets would hang it for minutes.
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT_SECONDS)
    try:
        loaded = dataset(root, train=train, download=True)
    # torchvision's reader reports a damaged file through any of these.
    except (OSError, RuntimeError, ValueError, TypeError, AssertionError) as error:
        if all((folder / name).is_file() for name in names):
            raise OSError(
                f"The {dataset.__name__} files in {folder} cannot be read: replace or delete them."
            ) from error
        raise FileNotFoundError(
            f"{dataset.__name__} was not found and could not be downloaded. Put "
            f"{', '.join(names)} (or their .gz archives) in {folder}, or set data.root to the "
            f"folder that holds {dataset.__name__}/raw."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
    return LabelledImages(loaded.data.unsqueeze(1) / 255, loaded.targets)


SOURCES: dict[str, Callable[[Path], Splits]] = {
    "digits": lambda root: load_digits(),
    "mnist": partial(load_idx, MNIST),
    "fashion_mnist": partial(load_idx, FashionMNIST),
}
