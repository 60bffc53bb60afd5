"""One training run, from a resolved config to `metrics.json`."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn

from stnkit.models.backends import apply_backend
from stnkit.training.callbacks import (
    StepProgressBar,
    StopOnNonFiniteLoss,
    Throughput,
    ValidateLastStep,
)
from stnkit.training.checkpoints import NamedCheckpoint, RecordRun, read_checkpoint
from stnkit.training.config import Config, blame, build, check_same_run
from stnkit.training.diagnostics import TransformerDiagnostics
from stnkit.training.errors import RunError
from stnkit.training.run_folder import RunFolder

# Read once, so that no job of a sweep inherits the setting of the job before it.
_DEFAULT_THREADS = torch.get_num_threads()


def train(config: Config, folder: RunFolder, in_sweep: bool = False) -> dict[str, float]:
    """Train, test the weights that did best on validation data, and return the metrics."""
    resume = None if config["resume"] is None else Path(config["resume"]).expanduser()
    if resume is not None:
        check_same_run(read_checkpoint(resume)["stnkit"]["config"], config)

    torch.set_num_threads(config["threads"] or _DEFAULT_THREADS)
    seed_everything(config["seed"], workers=True, verbose=False)
    data = build(config, "data", seed=config["seed"])
    model = _build_model(config, data.input_shape, data.num_classes)
    optimizer, schedule = build(config, "optimizer", _partial_=True), build(config, "schedule")
    make_task = build(config, "task", _partial_=True)
    with blame("task"):
        task = make_task(model=model, optimizer=optimizer, schedule=schedule)
    with blame("optimizer"):
        task.build_optimizer()

    throughput = Throughput()
    best = NamedCheckpoint(folder.best_checkpoint, monitor="val/error_percent")
    record = RecordRun(config, data.input_shape, data.num_classes)
    last = NamedCheckpoint(folder.last_checkpoint)
    trainer = _build_trainer(config, folder, [throughput, record, best, last])
    if in_sweep and trainer.world_size > 1:
        raise RunError(
            "-m needs trainer.devices=1, because every further process would run the whole sweep "
            f"again; got {trainer.world_size} processes"
        )
    if trainer.is_global_zero:
        folder.check_free(resume)
        folder.start(config)

    trainer.fit(task, datamodule=data, ckpt_path=resume, weights_only=True)
    # Without validation nothing has been saved yet.
    trainer.save_checkpoint(folder.last_checkpoint, weights_only=False)
    metrics = {
        "train/steps": trainer.global_step,
        "train/steps_per_second": throughput.steps_per_second,
    }
    if best.best_model_score is not None:
        metrics["val/error_percent"] = best.best_model_score.item()
    for results in trainer.test(
        task,
        datamodule=data,
        ckpt_path=best.best_model_path or None,
        verbose=False,
        weights_only=True,
    ):
        metrics.update(results)
    if trainer.is_global_zero:
        folder.write_metrics(metrics)
        for name, value in metrics.items():
            print(f"{name:<24}{value:g}")
        print(f"{'run folder':<24}{folder.path}")
    return metrics


def _build_model(config: Config, input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
    model: nn.Module = build(config, "model", input_shape=input_shape, num_outputs=num_classes)
    # A trial batch finds wrong options now, before the run has claimed its folder.
    with blame("model"), torch.no_grad():
        apply_backend(model, config["backend"])
        shape = tuple(model.eval()(torch.zeros(2, *input_shape)).shape)
        if shape != (2, num_classes):
            raise ValueError(f"the output for 2 images must be (2, {num_classes}), got {shape}")
    return model.train()


def _build_trainer(config: Config, folder: RunFolder, callbacks: list[Callback]) -> Trainer:
    make_trainer = build(config, "trainer", _partial_=True)
    settings: dict[str, Any] = make_trainer.keywords
    logger = settings.get(
        "logger", TensorBoardLogger(folder.path, name="", version="", default_hp_metric=False)
    )
    callbacks = [ValidateLastStep(), StopOnNonFiniteLoss(), TransformerDiagnostics(), *callbacks]
    if logger:
        callbacks.append(LearningRateMonitor("step"))
    if settings.get("enable_progress_bar", True):
        callbacks.append(StepProgressBar(refresh_rate=10))
    with blame("trainer"):
        trainer: Trainer = make_trainer(
            default_root_dir=folder.path,
            logger=logger,
            callbacks=[*callbacks, *(settings.get("callbacks") or [])],
        )
    return trainer
