"""Scores a checkpoint on one device: the end of `stnkit train`, and all of `stnkit evaluate`."""

from pathlib import Path
from typing import Any, cast

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from omegaconf import OmegaConf

from stnkit.models.backends import apply_backend
from stnkit.training.assembly import build_data, build_task, class_names
from stnkit.training.checkpoints import Checkpoint, read_checkpoint
from stnkit.training.config import Config, blame
from stnkit.training.console import print_metrics, quieten_lightning
from stnkit.training.devices import prepare_device
from stnkit.training.errors import RunError
from stnkit.training.files import write_json
from stnkit.training.run_folder import RunFolder
from stnkit.training.trust import check_trust


def evaluate(options: Config) -> dict[str, float]:
    """Run `stnkit evaluate` with the keys of `configs/evaluate.yaml`, and return the metrics."""
    quieten_lightning()
    checkpoint = read_checkpoint(options["checkpoint"])
    target = None
    if options["output_dir"] is not None:
        target = RunFolder(Path(options["output_dir"]).expanduser()).metrics
        if target.exists() or target.with_name("checkpoints").exists():
            raise RunError(f"output_dir {target.parent} already holds results. Choose another")
    device = prepare_device(options, checkpoint.record.config)
    data = _test_data(checkpoint, options)
    metrics = score(
        checkpoint,
        data,
        device,
        trusted=options["trusted"],
        backend=options["backend"],
        precision=options["trainer"]["precision"],
    )
    print_metrics(metrics)
    if target is not None:
        write_json(target, metrics)
    return metrics


def score(
    checkpoint: Checkpoint,
    data: Any,
    device: torch.device,
    *,
    trusted: bool,
    backend: str | None = None,
    **settings: Any,
) -> dict[str, float]:
    """Return the test metrics. `settings` are arguments of Lightning's `Trainer`."""
    config = checkpoint.record.config
    check_trust(config["task"], checkpoint.path, trusted)
    model = checkpoint.model(trusted)
    with blame("model"):
        apply_backend(model, backend or config["backend"])
    # Nothing is optimised, so the run's optimiser and schedule need be neither trusted nor present.
    task = build_task(config, model, torch.optim.SGD, lambda progress: 1.0)
    torch.set_float32_matmul_precision("highest")
    trainer = Trainer(
        accelerator=device.type,
        devices=1 if device.type == "cpu" else [device.index or 0],
        plugins=[LightningEnvironment()],  # One process, even within a cluster's job.
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        **settings,
    )
    results = trainer.test(task, datamodule=data, verbose=False)
    return {name: value for part in results for name, value in part.items()}


def _test_data(checkpoint: Checkpoint, options: Config) -> Any:
    record = checkpoint.record
    if options["input"] is None:
        # Augmentation is for training, so it need not be trusted.
        settings = {key: value for key, value in record.config["data"].items() if key != "augment"}
        pinned = record.pinned_data
    elif record.classes is None:
        raise RunError(f"input is a folder of classes; for {record.task}, set data.root instead")
    else:
        channels, *size = record.input_shape
        settings = {"_target_": "stnkit.data.ImageFolder", "size": size, "channels": channels}
        pinned = {"root": options["input"], "classes": record.classes, "cuts": {}}
    check_trust(settings, checkpoint.path, options["trusted"])
    merged = cast(Config, OmegaConf.to_container(OmegaConf.merge(settings, options["data"])))
    data = build_data(record.config | {"data": merged}, pinned)
    if list(data.input_shape) != record.input_shape:
        raise RunError(f"the model takes {record.input_shape}, and the data is {data.input_shape}")
    if class_names(data) != record.classes:
        raise RunError(f"the data's classes are not those of {checkpoint.path}")
    return data
