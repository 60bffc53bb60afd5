"""Pairs from a folder of the user's own pictures or NIfTI volumes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from stnkit._settings import check_choice, check_counts
from stnkit.data.loading import held_out_count
from stnkit.registration.pairs import PairData
from stnkit.registration.placement import STARTS, Pair, Placement, upright_size
from stnkit.registration.scans import Scan, find_scans, read_scan

# Larger scans are shrunk to about this many pixels unless `size` says otherwise.
_DEFAULT_PIXELS = {2: 512 * 512, 3: 160 * 192 * 224}
# Each loading process keeps this much of what it has decoded: an atlas, or a small data set.
_CACHE_BYTES = 1 << 29
_LABEL_NAME = re.compile(r"label|mask|seg(mentation)?s?(?![a-z])", re.IGNORECASE)


class _Subject(NamedTuple):
    image: Path
    labels: Path | None


class ScanPairs(PairData):
    """Scans in `root`, laid out in one of these ways. Labels are optional, and matched by name.

    - `moving/` and `fixed/` hold ready-made pairs, with `moving_labels/` and `fixed_labels/`.
    - `images/` holds scans, with `labels/`. Each is paired with the `atlas`, or else with another.
    - Without labels, those scans may lie in `root` itself.

    Args:
        root: The folder.
        size: The working grid: (H, W), or (superior, anterior, right) for volumes. By default that
            of the first fixed scan, shrunk if it is very large.
        atlas: A file that is the fixed scan of every pair.
        atlas_labels: Its labels.
        start: As in `Placement`.
        validation_fraction: The share of the moving scans held out, like `test_fraction`. With 0,
            that split is the training data, as when a single pair is to be fitted.
        held_out: The names of the validation and the test scans. By default they are drawn.
        options: As for `PairData`.

    Attributes:
        pinned: `size` and `held_out`, so that no scan changes its split when files are added.
    """

    def __init__(
        self,
        root: str | Path,
        size: Sequence[int] | None = None,
        atlas: str | Path | None = None,
        atlas_labels: str | Path | None = None,
        start: str = "headers",
        validation_fraction: float = 0.15,
        test_fraction: float = 0.15,
        held_out: Mapping[str, Sequence[str]] | None = None,
        **options: Any,
    ) -> None:
        root = Path(str(root)).expanduser()
        moving, partners = _find_subjects(root, atlas, atlas_labels)
        if held_out is None:
            fractions = {"validation": validation_fraction, "test": test_fraction}
            held_out = _hold_out(list(moving), fractions)
        held = {name for names in held_out.values() for name in names}
        train = [name for name in moving if name not in held]
        if len(train) < (1 if partners else 2):
            raise ValueError(
                f"{root} has too few scans, {len(moving)}, to train on after holding some out. "
                "To fit and score the same pairs, set validation_fraction and test_fraction to 0"
            )

        def pairs(split: str) -> list[tuple[_Subject, _Subject]]:
            names = held_out[split] or train
            if missing := [name for name in names if name not in moving]:
                raise ValueError(f"{root} no longer has the {split} scan {missing[0]!r}")
            others = [*names[1:], names[0] if names[1:] else train[0]]
            return [
                (moving[name], partners[name] if partners else moving[other])
                for name, other in zip(names, others, strict=True)
            ]

        validation, test = pairs("validation"), pairs("test")
        if size is None:
            size = _default_size(read_scan(validation[0][1].image))
        reader = _Reader(check_counts("size", size), check_choice("start", start, STARTS))
        # Now, so that scans of the wrong kind stop a run before it has claimed its folder.
        reader.pair(*validation[0])
        fixed = [partners[name] for name in train] if partners else []
        training = _Training(reader, [moving[name] for name in train], fixed)
        super().__init__(
            training, _Listed(reader, validation), _Listed(reader, test), size, **options
        )
        self.pinned = {"size": list(size), "held_out": {k: list(v) for k, v in held_out.items()}}


def _find_subjects(
    root: Path, atlas: str | Path | None, atlas_labels: str | Path | None
) -> tuple[dict[str, _Subject], dict[str, _Subject]]:
    """Return the moving scans and, unless any other will do, the fixed scan of each."""
    if (root / "moving").is_dir() or (root / "fixed").is_dir():
        if atlas is not None:
            raise ValueError(f"{root} holds ready-made pairs, so atlas must be null")
        moving, fixed = (
            _labelled(root / side, root / f"{side}_labels") for side in ("moving", "fixed")
        )
        if alone := sorted(moving.keys() ^ fixed.keys()):
            raise ValueError(f"{(moving | fixed)[alone[0]].image} has no partner of its name")
        return moving, fixed
    folder = root / "images" if (root / "images").is_dir() else root
    if folder == root and (mixed := next(filter(_LABEL_NAME.search, find_scans(root)), None)):
        raise ValueError(
            f"{root / mixed} looks like labels, which must not be registered as an image. Put the "
            f"scans in {root / 'images'} and their labels in {root / 'labels'}"
        )
    moving = _labelled(folder, root / "labels")
    if atlas is None:
        if atlas_labels is not None:
            raise ValueError("atlas_labels needs an atlas")
        return moving, {}
    labels = None if atlas_labels is None else Path(atlas_labels).expanduser()
    subject = _Subject(Path(atlas).expanduser(), labels)
    own = {path.resolve() for path in subject if path is not None}
    moving = {name: found for name, found in moving.items() if found.image.resolve() not in own}
    return moving, dict.fromkeys(moving, subject)


def _labelled(images: Path, labels: Path) -> dict[str, _Subject]:
    scans, maps = find_scans(images), find_scans(labels) if labels.is_dir() else {}
    if maps and not maps.keys() & scans.keys():
        raise ValueError(f"no file in {labels} has the name of one in {images}")
    return {name: _Subject(path, maps.get(name)) for name, path in scans.items()}


def _hold_out(names: list[str], fractions: Mapping[str, float]) -> dict[str, list[str]]:
    shuffled = [names[i] for i in np.random.default_rng(0).permutation(len(names))]
    held = {}
    for split, fraction in fractions.items():
        count = held_out_count(split, fraction, len(names), needed=False)
        held[split], shuffled = sorted(shuffled[:count]), shuffled[count:]
    return held


def _default_size(scan: Scan) -> list[int]:
    size = upright_size(scan)
    factor = min(1, (_DEFAULT_PIXELS[len(size)] / math.prod(size)) ** (1 / len(size)))
    return [max(4, round(length * factor)) for length in size]


class _Reader:
    def __init__(self, size: Sequence[int], start: str) -> None:
        self.size, self.start = size, start
        self._kept: dict[tuple[Path, bool], Scan] = {}
        self._room = _CACHE_BYTES

    def pair(self, moving: _Subject, fixed: _Subject, labelled: bool = True) -> Pair:
        # The fixed one first, so that an atlas is among what is kept.
        fixed_scan = self._read(fixed.image)
        placement = Placement(self._read(moving.image), fixed_scan, self.start)
        if labelled and moving.labels and fixed.labels:
            labels = self._read(moving.labels, True), self._read(fixed.labels, True)
            return placement.pair(self.size, labels)
        return placement.pair(self.size)

    def _read(self, path: Path, labels: bool = False) -> Scan:
        scan = self._kept.get((path, labels))
        if scan is None:
            scan = read_scan(path, labels)
            if scan.values.nbytes <= self._room:
                self._room -= scan.values.nbytes
                self._kept[path, labels] = scan
        return scan


@dataclass
class _Listed:
    reader: _Reader
    pairs: list[tuple[_Subject, _Subject]]

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Pair:
        return self.reader.pair(*self.pairs[index])


@dataclass
class _Training:
    reader: _Reader
    moving: list[_Subject]
    partners: list[_Subject]
    """If empty, each pair draws any other of `moving`."""

    def __len__(self) -> int:
        return len(self.moving)

    def __getitem__(self, index: int) -> Pair:
        if self.partners:
            fixed = self.partners[index]
        else:
            fixed = self.moving[index - int(torch.randint(1, len(self), ()))]
        pair = self.reader.pair(self.moving[index], fixed, labelled=False)
        return pair._replace(labels=torch.empty(0))
