"""One Hydra job of `stnkit train`."""

import contextlib
import os
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from stnkit.training.config import resolve
from stnkit.training.resuming import inherit, read_resumed
from stnkit.training.run_folder import RunFolder


def run_job(composed: DictConfig) -> float | None:
    """Train, and return the validation score for Hydra's optimising sweepers to minimise."""
    settings = HydraConfig.get()
    folder = RunFolder(Path(settings.runtime.output_dir))
    try:
        config = resolve(composed) | {"output_dir": str(folder.path)}
        resumed = read_resumed(config)
        if resumed is not None:
            config = inherit(config, resumed, settings.overrides.task)
        # A sweep's folder is new, so a checkpoint in a submitted job's is from its own first try.
        submitted = settings.mode == RunMode.MULTIRUN and "SUBMITIT_FOLDER" in os.environ
        requeued = submitted or os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
        if requeued and folder.last_checkpoint.exists():
            config["resume"] = str(folder.last_checkpoint)
            resumed = read_resumed(config)
        from stnkit.training.run import train  # Takes seconds, so the cheap checks go first.

        metrics = train(config, resumed)
    finally:
        # Hydra makes the folder before anything is checked. This removes it only if it is empty.
        with contextlib.suppress(OSError):
            folder.path.rmdir()
    return next((value for name, value in metrics.items() if name.startswith("val/")), None)
