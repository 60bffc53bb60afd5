"""The files of one run, and the rule that a new run never overwrites them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from stnkit.training.errors import RunError
from stnkit.training.files import replacing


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

    def holds(self, checkpoint: Path) -> bool:
        return checkpoint.resolve().parent == self.last_checkpoint.parent.resolve()

    def claim(self, config: dict[str, Any]) -> None:
        """Start a new run here, or raise if the folder already holds one."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            if self.metrics.exists() or self.last_checkpoint.parent.exists():
                raise FileExistsError
            self.config.touch(exist_ok=False)  # Of two runs started at once, only one gets it.
        except FileExistsError:
            remedy = "Choose another"
            if self.last_checkpoint.exists():
                remedy += f", or continue that run with resume={self.last_checkpoint}"
            raise RunError(f"output_dir {self.path} already holds a run. {remedy}") from None
        self.write_config(config)

    def write_config(self, config: dict[str, Any]) -> None:
        with replacing(self.config) as file:
            file.write(OmegaConf.to_yaml(config).encode())


class KeepOldSweeps(Callback):
    """Refuses a used sweep folder before Hydra rewrites the record of the sweep that is in it."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir)
        if (folder / "multirun.yaml").exists():
            # Hydra turns every other exception in a callback into a warning.
            raise SystemExit(f"stnkit: output_dir {folder} already holds a sweep. Choose another")
