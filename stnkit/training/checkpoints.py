"""Reads checkpoints: Lightning's format, plus a record in plain data under the key `stnkit`.

Files of every released format must stay loadable. A model depends only on `Record`, on the `model.`
entries of `state_dict`, and on the public classes that the record's config names.
"""

import dataclasses
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stnkit.models.backbones import skip_pretrained
from stnkit.training.config import Config, blame, build
from stnkit.training.errors import RunError
from stnkit.training.trust import check_trust

FORMAT_VERSION = 1

_READ_ERRORS = (OSError, RuntimeError, EOFError, LookupError, ValueError)
_FIELD_TYPES: dict[str, Any] = {
    "task": str,
    "input_shape": list,
    "classes": list | None,
    "config": dict,
    "pinned_data": dict,
    "score": float | None,
}


@dataclasses.dataclass(frozen=True)
class Record:
    task: str
    """`classification` or `registration`: what the model's output means."""
    input_shape: list[int]
    """(C, *spatial) of one input."""
    classes: list[str] | None
    """A classifier's names for its outputs."""
    config: Config
    """The run's resolved config."""
    pinned_data: dict[str, Any]
    """Further arguments of the data module, which fix its classes and splits."""
    score: float | None = None
    """The validation metric of these weights, if they were validated. Lower is better."""

    def to_plain(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **vars(self)}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    record: Record
    contents: dict[str, Any]

    @property
    def step(self) -> int:
        return int(self.contents["global_step"])

    def model(self, trusted: bool = False) -> nn.Module:
        """Return the trained model, on the CPU, in float32 and in evaluation mode."""
        record = self.record
        check_trust([record.config.get("model"), record.input_shape], self.path, trusted, nn.Module)
        # The initial weights will be replaced: neither fetch them nor use up random numbers.
        with skip_pretrained(), torch.random.fork_rng(devices=[]):
            model = build_model(record.config, record.input_shape, record.classes)
        with blame(f"{self.path} does not fit its model"):
            weights = self.contents["state_dict"].items()
            prefix = "model."
            model.load_state_dict({k[len(prefix) :]: v for k, v in weights if k.startswith(prefix)})
        return model.eval()


def build_model(config: Config, input_shape: list[int], classes: list[str] | None) -> nn.Module:
    outputs = {} if classes is None else {"num_outputs": len(classes)}
    model = build(config, "model", input_shape=input_shape, **outputs)
    if not isinstance(model, nn.Module):
        raise RunError(f"model: _target_ must make an nn.Module, got {type(model).__name__}")
    return model


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Return a checkpoint's contents on the CPU, without running any code from the file."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise RunError(f"a checkpoint must be a file such as RUN/checkpoints/last.ckpt, got {path}")
    damaged = f"{path} is damaged, or is not a checkpoint of plain data"
    with path.open("rb") as file:
        try:
            # torch ignores the archive's checksums, and would return damaged weights.
            if zipfile.ZipFile(file).testzip() is not None:
                raise RunError(damaged)
            file.seek(0)
            contents = torch.load(file, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, *_READ_ERRORS) as error:
            raise RunError(damaged) from error
    if not isinstance(contents, dict) or not isinstance(contents.get("stnkit"), dict):
        raise RunError(f"{path} was not written by stnkit train")
    fields = dict(contents["stnkit"])
    if (version := fields.pop("format_version", None)) != FORMAT_VERSION:
        raise RunError(
            f"{path} has checkpoint format {version}, and this stnkit reads format {FORMAT_VERSION}"
        )
    if not all(isinstance(fields.get(name, ...), kind) for name, kind in _FIELD_TYPES.items()):
        raise RunError(damaged)
    return Checkpoint(path, Record(**{name: fields[name] for name in _FIELD_TYPES}), contents)


def load_model(path: str | Path, *, trusted: bool = False) -> nn.Module:
    """Rebuild the trained model from a checkpoint alone, on the CPU and in evaluation mode.

    Args:
        path: A checkpoint of `stnkit train`.
        trusted: Allow classes from outside stnkit, which the file can then import and call.
    """
    return read_checkpoint(path).model(trusted)
