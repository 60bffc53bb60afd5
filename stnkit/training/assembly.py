"""Builds a run's data, model and task from its config."""

import contextlib
from typing import Any

import torch
from lightning.pytorch import seed_everything
from torch import nn

from stnkit.models.backbones import skip_pretrained
from stnkit.models.backends import apply_backend
from stnkit.training.checkpoints import Checkpoint, build_model
from stnkit.training.config import Config, blame, build
from stnkit.training.devices import set_threads
from stnkit.training.errors import RunError
from stnkit.training.task import Task


def assemble(config: Config, resumed: Checkpoint | None = None) -> tuple[Any, Task]:
    """Seed the process and apply its settings, then return the data module and the task."""
    set_threads(config["threads"])
    torch.set_float32_matmul_precision(config["matmul_precision"])
    seed_everything(config["seed"], workers=True, verbose=False)
    data = build_data(config, {} if resumed is None else resumed.record.pinned_data)
    has_weights = resumed is not None and resumed.step > 0
    with skip_pretrained() if has_weights else contextlib.nullcontext():
        model = build_model(config, list(data.input_shape), class_names(data))
    with blame("model"):
        apply_backend(model, config["backend"])
        _try_a_batch(model, data)
    optimizer, schedule = build(config, "optimizer", _partial_=True), build(config, "schedule")
    task = build_task(config, model, optimizer, schedule)
    with blame("optimizer"):
        task.build_optimizer()
    if config["compile"]:
        model.compile()  # In place, so the weights keep their names.
    return data, task


def build_data(config: Config, pinned: dict[str, Any]) -> Any:
    # The pinned values are names from disk, in which Hydra must not look for targets or `${`.
    make_data = build(config, "data", _partial_=True)
    with blame("data"):
        data = make_data(seed=config["seed"], **pinned)
    if not hasattr(data, "input_shape"):
        raise RunError(
            f"data: _target_ must be a data module with an input_shape, got {type(data).__name__}. "
            "For a data set, use data=dataset data.train._target_=CLASS"
        )
    return data


def build_task(config: Config, model: nn.Module, optimizer: Any, schedule: Any) -> Task:
    make_task = build(config, "task", _partial_=True)
    with blame("task"):
        task: Task = make_task(model=model, optimizer=optimizer, schedule=schedule)
    return task


def class_names(data: Any) -> list[str] | None:
    if not hasattr(data, "num_classes"):
        return None
    return [str(name) for name in getattr(data, "classes", range(data.num_classes))]


@torch.no_grad()
def _try_a_batch(model: nn.Module, data: Any) -> None:
    """Finds wrong options now, before the run has claimed its folder."""
    output = model.eval()(torch.zeros(2, *data.input_shape))
    model.train()
    if hasattr(data, "num_classes"):
        expected = (2, data.num_classes, *getattr(data, "label_shape", ()))
        if tuple(output.shape) != expected:
            raise ValueError(
                f"the output for 2 images must be {expected}, got {tuple(output.shape)}"
            )
