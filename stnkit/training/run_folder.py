"""The files of one run, and the rule that a new run never overwrites them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from stnkit.training.errors import RunError


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def last_checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def best_checkpoint(self) -> Path:
        return self.path / "checkpoints" / "best.ckpt"

    def check_free(self, resume: Path | None = None) -> None:
        """Raise if the folder holds a run, unless it is the run that `resume` continues."""
        checkpoints = self.last_checkpoint.parent
        if resume is not None and resume.resolve().parent == checkpoints.resolve():
            return
        if any(path.exists() for path in (self.config, self.metrics, checkpoints)):
            remedy = "Choose another"
            if self.last_checkpoint.exists():
                remedy += f", or continue that run with resume={self.last_checkpoint}"
            raise RunError(f"output_dir {self.path} already holds a run. {remedy}")

    def start(self, config: dict[str, Any]) -> None:
        # A resumed run's earlier results would no longer describe its checkpoints.
        self.metrics.unlink(missing_ok=True)
        OmegaConf.save(config, self.config)

    def write_metrics(self, metrics: dict[str, float]) -> None:
        self.metrics.write_text(json.dumps(metrics, indent=2) + "\n")


class KeepOldSweeps(Callback):
    """Refuses a used sweep folder before Hydra rewrites the record of the sweep that is in it."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir)
        if (folder / "multirun.yaml").exists():
            # Hydra turns every other exception in a callback into a warning.
            raise SystemExit(f"stnkit: output_dir {folder} already holds a sweep. Choose another")
