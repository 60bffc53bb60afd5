"""One training run, from a resolved config to `metrics.json`."""

import dataclasses
import shlex
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor, Timer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from stnkit.training import resuming
from stnkit.training.assembly import assemble, class_names
from stnkit.training.callbacks import (
    EagerValidation,
    LogAtTheTrueStep,
    StepProgressBar,
    StopOnNonFiniteLoss,
    Throughput,
    ValidateLastStep,
)
from stnkit.training.checkpoints import Checkpoint, Record, read_checkpoint
from stnkit.training.config import Config, blame, build
from stnkit.training.console import print_metrics, quieten_lightning
from stnkit.training.devices import check_kernels
from stnkit.training.errors import Diverged, Interrupted, RunError
from stnkit.training.evaluation import score
from stnkit.training.files import write_json
from stnkit.training.processes import ranks_of_one_job
from stnkit.training.randomness import KeepRandomStates
from stnkit.training.run_folder import RunFolder
from stnkit.training.saving import AtomicCheckpointIO, Saver


def train(config: Config, resumed: Checkpoint | None) -> dict[str, float]:
    """Train, test the weights that did best on validation data, and return the metrics.

    `resumed` is the checkpoint that the config names. Only rank 0 writes and tests.
    The other ranks return no metrics.
    """
    quieten_lightning()
    folder = RunFolder(Path(config["output_dir"]))
    if resumed is not None:
        resuming.check_continues(resumed, config)
    data, task = assemble(config, resumed)
    shape, pinned = [int(length) for length in data.input_shape], getattr(data, "pinned", {})
    record = Record(task.kind, shape, class_names(data), resuming.stored(config), pinned)

    throughput, saver = Throughput(), Saver(folder, record, task.monitor)
    trainer = _build_trainer(config, folder, [throughput, saver], resumed)
    check_kernels(trainer.strategy.root_device, config["trainer"].get("accelerator", "auto"))
    if trainer.is_global_zero:
        if resumed is None:
            folder.claim(config)
        else:
            saver.best_score = resuming.take_over(folder, resumed, config)
    # The seed gives step 0 again, and Lightning would count a step too many on resuming there.
    start = resumed.path if resumed is not None and resumed.step > 0 else None

    try:
        with ranks_of_one_job(trainer, config):
            trainer.fit(task, datamodule=data, ckpt_path=start, weights_only=True)
    except MisconfigurationException as error:
        raise RunError(f"trainer: {error}") from error
    except Diverged:
        if trainer.is_global_zero:
            raise
    except Interrupted as stop:
        if trainer.is_global_zero:
            _exit_after_signal(stop, folder)
    if not trainer.is_global_zero:
        return {}

    metrics: dict[str, float] = {
        "train/steps": trainer.global_step,
        "train/steps_per_second": trainer.global_step / (throughput.seconds or float("inf")),
    }
    if saver.best_score is not None:
        metrics[task.monitor] = saver.best_score
    chosen = read_checkpoint(
        folder.last_checkpoint if saver.best_score is None else folder.best_checkpoint
    )
    results = score(
        # After a resume it may be a copy of someone else's file, so its config is not used.
        dataclasses.replace(chosen, record=record),
        data,
        trainer.strategy.root_device,
        trusted=True,
        limit_test_batches=config["trainer"].get("limit_test_batches"),
    )
    for logger in trainer.loggers:
        logger.log_metrics(results, trainer.global_step)
        logger.finalize("success")
    metrics |= results
    write_json(folder.metrics, metrics)
    print_metrics({**metrics, "run folder": str(folder.path)})
    return metrics


def _exit_after_signal(stop: Interrupted, folder: RunFolder) -> NoReturn:
    command = ["stnkit", "train", f"resume={folder.last_checkpoint}", f"output_dir={folder.path}"]
    print(
        f"\nstnkit: saved step {stop.step} on {signal.Signals(stop.signal_number).name}. "
        f"To continue:\n  {shlex.join(command)}",
        file=sys.stderr,
    )
    if stop.signal_number == signal.SIGUSR2 and callable(signal.getsignal(signal.SIGUSR2)):
        signal.raise_signal(signal.SIGUSR2)  # submitit's handler queues the job again.
    raise SystemExit(128 + stop.signal_number)


def _build_trainer(
    config: Config, folder: RunFolder, callbacks: list[Callback], resumed: Checkpoint | None
) -> Trainer:
    make_trainer = build(config, "trainer", _partial_=True)
    settings: dict[str, Any] = make_trainer.keywords
    logger = settings.get(
        "logger", TensorBoardLogger(folder.path, name="", version="", default_hp_metric=False)
    )
    random_states = KeepRandomStates(config["seed"])
    callbacks = [ValidateLastStep(), StopOnNonFiniteLoss(), random_states, *callbacks]
    if resumed is not None:
        callbacks.append(LogAtTheTrueStep())
    if config["compile"]:
        callbacks.append(EagerValidation())
    if logger:
        callbacks.append(LearningRateMonitor("step"))
    if settings.get("enable_progress_bar", True):
        callbacks.append(StepProgressBar(refresh_rate=50))
    # Lightning counts this in batches, and a checkpoint between two of one step could not resume.
    interval = settings.get("val_check_interval", 1) * settings.get("accumulate_grad_batches", 1)
    with blame("trainer"):
        trainer: Trainer = make_trainer(
            default_root_dir=folder.path,
            logger=logger,
            val_check_interval=interval,
            callbacks=[*callbacks, *_as_list(settings.get("callbacks"))],
            plugins=[AtomicCheckpointIO(resumed), *_as_list(settings.get("plugins"))],
        )
    if getattr(trainer.strategy, "_start_method", "popen") != "popen":
        raise RunError(f"trainer.strategy must be ddp, not {settings['strategy']}")
    timers = [each for each in getattr(trainer, "callbacks", []) if isinstance(each, Timer)]
    if any((left := timer.time_remaining()) is not None and left <= 0 for timer in timers):
        raise RunError(f"trainer.max_time must be above zero, got {settings.get('max_time')!r}")
    return trainer


def _as_list(setting: Any) -> list[Any]:
    return setting if isinstance(setting, list) else [] if setting is None else [setting]
