"""What is raced: one call's shapes and options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from typing import Any

import torch

PASSES = ("forward", "coordinates", "everything", "second_order")

_CHOICES = {
    "op": ("warp", "sample", "splat", "grid", "resize"),
    "motion": ("affine", "crop", "boxes", "flow", "random"),
    "dtype": ("float16", "bfloat16", "float32", "float64", "uint8"),
}


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    op: str
    input: tuple[int, ...]  # (N, C, *spatial); for `splat`, the values
    output: tuple[int, ...]  # spatial
    mode: str = "bilinear"
    padding: str = "zeros"
    align_corners: bool = False
    antialias: bool = False  # of `resize`
    dtype: str = "float32"
    channels_last: bool = False
    motion: str = "affine"  # how the coordinates are drawn; see data.py
    zoom: float = 1.0  # multiplies the coordinates: below 1 magnifies
    crops_per_image: int = 0  # above 0, sampling goes through `index`
    deterministic: bool = False  # also time stnkit in deterministic mode
    passes: tuple[str, ...] = ("forward", "coordinates", "everything")

    def __post_init__(self) -> None:
        for field, choices in _CHOICES.items():
            if (value := getattr(self, field)) not in choices:
                raise ValueError(f"{self.name}: {field} must be one of {choices}, got {value!r}")
        if len(self.input) != self.rank + 2:
            raise ValueError(
                f"{self.name}: input must be (N, C) and one length per axis of output "
                f"{self.output}, got {self.input}"
            )
        if self.op in ("warp", "grid") and self.motion in ("flow", "random"):
            raise ValueError(f"{self.name}: {self.op} needs a matrix, got motion {self.motion}")

    @property
    def rank(self) -> int:
        return len(self.output)

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    @property
    def output_batch(self) -> int:
        return self.input[0] * max(self.crops_per_image, 1)

    @property
    def image_size(self) -> tuple[int, ...]:
        """The spatial size that the coordinates point into."""
        return self.output if self.op == "splat" else self.input[2:]

    @property
    def points_size(self) -> tuple[int, ...]:
        """The spatial size of the coordinates themselves."""
        return self.input[2:] if self.op == "splat" else self.output

    def has_pass(self, name: str) -> bool:
        if name not in self.passes or (self.dtype == "uint8" and name != "forward"):
            return False
        lacking = {
            "grid": ("everything", "second_order"),
            "resize": ("coordinates", "second_order"),
        }
        return name not in lacking.get(self.op, ())

    def describe(self) -> str:
        """The shapes, and the options that are not defaults."""
        words = ["x".join(map(str, self.input)), "->", "x".join(map(str, self.output))]
        for field in fields(self)[5:-2]:
            value = getattr(self, field.name)
            if value == field.default:
                continue
            if isinstance(value, str):
                words.append(value)
            else:
                words.append(field.name if value is True else f"{field.name}={value:g}")
        return " ".join(words)


def from_config(name: str, group: str, entry: Mapping[str, Any]) -> Workload:
    known = [field.name for field in fields(Workload)]
    if unknown := sorted(entry.keys() - set(known)):
        raise ValueError(f"{name}: a workload's fields are {known}, got {unknown}")
    values = {key: tuple(v) if isinstance(v, list) else v for key, v in entry.items()}
    arguments: dict[str, Any] = {"name": name, "group": group, **values}
    return Workload(**arguments)


def select(catalog: Mapping[str, Mapping[str, Any]], patterns: Iterable[str]) -> list[Workload]:
    """The catalog's workloads whose group or name matches a pattern."""
    everything = [
        from_config(name, group, entry)
        for group, entries in catalog.items()
        for name, entry in entries.items()
    ]
    chosen: list[Workload] = []
    for pattern in patterns:
        matches = [w for w in everything if pattern == w.group or fnmatchcase(w.name, pattern)]
        if not matches:
            names = [*catalog, *(w.name for w in everything)]
            raise ValueError(f"workloads must match some of {names}, got {pattern!r}")
        chosen += [w for w in matches if w not in chosen]
    return chosen
