"""The checkpoint format: Lightning's, plus a record in plain data from which the model rebuilds."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from hydra.utils import instantiate
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from stnkit import models
from stnkit.training.errors import RunError

FORMAT_VERSION = 1

# Whole names, not a prefix: any function is reachable as an attribute of some stnkit module.
_OWN_TARGETS = ["stnkit.Affine", *(f"stnkit.models.{name}" for name in models.__all__)]


class RecordRun(Callback):
    """Adds the format version, the resolved config and the model's shapes to every checkpoint."""

    def __init__(
        self, config: dict[str, Any], input_shape: Sequence[int], num_classes: int
    ) -> None:
        self.record = {
            "format_version": FORMAT_VERSION,
            "config": config,
            "input_shape": list(input_shape),
            "num_classes": num_classes,
        }

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["stnkit"] = self.record


class NamedCheckpoint(ModelCheckpoint):
    """Keeps one file: the validation with the lowest `monitor`, or without one the latest."""

    def __init__(self, path: Path, monitor: str | None = None) -> None:
        super().__init__(
            path.parent,
            path.stem,
            monitor,
            save_on_train_epoch_end=False,
            enable_version_counter=False,
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # A run resumed into another folder keeps its own files, and never names the old ones.
        if state_dict["dirpath"] == self.dirpath:
            super().load_state_dict(state_dict)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Return a checkpoint's contents on the CPU, without running any code from the file."""
    if not Path(path).is_file():
        raise RunError(f"a checkpoint must be a file such as RUN/checkpoints/last.ckpt, got {path}")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError) as error:
        raise RunError(f"{path} is damaged, or is not a checkpoint of plain data") from error
    if not isinstance(checkpoint, dict) or "stnkit" not in checkpoint:
        raise RunError(f"{path} was not written by stnkit train")
    version = checkpoint["stnkit"]["format_version"]
    if version != FORMAT_VERSION:
        raise RunError(
            f"{path} has checkpoint format {version}, and this stnkit reads format {FORMAT_VERSION}"
        )
    return checkpoint


def load_model(path: str | Path, *, trusted: bool = False) -> nn.Module:
    """Rebuild the trained model from a checkpoint alone, on the CPU and in evaluation mode.

    Args:
        path: A checkpoint of `stnkit train`.
        trusted: Allow classes from outside stnkit, which the file can then import and call.
    """
    checkpoint = read_checkpoint(path)
    record = checkpoint["stnkit"]
    arguments = {"input_shape": record["input_shape"], "num_outputs": record["num_classes"]}
    recipe = record["config"]["model"] | arguments
    if not trusted and (foreign := list(_foreign_code(recipe))):
        raise RunError(
            f"{path} would run code from outside stnkit: {', '.join(foreign)}. "
            "Pass trusted=True if you trust its author."
        )
    model: nn.Module = instantiate(recipe, _convert_="all")
    weights = checkpoint["state_dict"]
    model.load_state_dict({name.removeprefix("model."): value for name, value in weights.items()})
    return model.eval()


def _foreign_code(node: object) -> Iterator[str]:
    if isinstance(node, Mapping):
        if "_target_" in node and node["_target_"] not in _OWN_TARGETS:
            yield str(node["_target_"])
        yield from _foreign_code(list(node.values()))
    elif isinstance(node, list | tuple):
        for child in node:
            yield from _foreign_code(child)
    # An interpolation can create a target when it is resolved. Saved configs hold none.
    elif isinstance(node, str) and "${" in node:
        yield node
