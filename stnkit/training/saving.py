"""When and how a run writes its checkpoints."""

import dataclasses
import math
import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer, callbacks
from lightning.pytorch.plugins import TorchCheckpointIO

from stnkit.training.checkpoints import Checkpoint, Record, read_checkpoint
from stnkit.training.errors import Diverged, Interrupted, RunError
from stnkit.training.files import replacing
from stnkit.training.run_folder import RunFolder

# submitit warns of a time limit with SIGUSR2.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the temporary folder, and copies from there in place.

    Args:
        resumed: Is handed to Lightning without a second reading, and left empty.
    """

    def __init__(self, resumed: Checkpoint | None) -> None:
        super().__init__()
        self._resumed = resumed

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *args: Any, **_: Any) -> None:
        try:
            with replacing(Path(path)) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            # torch buries a full disk under an error about its archive.
            cause = error if isinstance(error, OSError) else error.__context__
            if not isinstance(cause, OSError):
                raise
            raise RunError(f"could not write {path}, and left it as it was: {cause}") from error

    def load_checkpoint(self, path: Any, *args: Any, **_: Any) -> dict[str, Any]:
        resumed, self._resumed = self._resumed, None
        if resumed is None or resumed.path != Path(path):
            return read_checkpoint(path).contents
        contents = dict(resumed.contents)
        resumed.contents.clear()  # Or its weights would stay in memory for the whole run.
        return contents


class Saver(callbacks.Checkpoint):
    """Saves at the start, at every validation, at the end, and before obeying a signal to stop.

    Args:
        folder: Only rank 0 touches it.
        record: Goes into every checkpoint.
        monitor: The validation metric whose lowest value chooses `best.ckpt`.

    Attributes:
        best_score: That of the folder's `best.ckpt`, on rank 0.
    """

    def __init__(self, folder: RunFolder, record: Record, monitor: str) -> None:
        self.folder = folder
        self.record = record
        self.monitor = monitor
        self.best_score: float | None = None
        self._score: float | None = None
        self._saved_step = 0
        self._validated_step = 0
        self._signal = 0
        self._stop = 0

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["stnkit"] = dataclasses.replace(self.record, score=self._score).to_plain()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning has set its own handlers by now, and puts back the original ones at the end.
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                signal.signal(number, self._note_signal)
        self._saved_step = self._validated_step = trainer.global_step
        if trainer.global_step == 0:
            self._save(trainer, self.folder.last_checkpoint)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if trainer.fit_loop._should_accumulate():
            return  # A checkpoint holds no gradients.
        self._agree_on_signal(trainer)
        periodic = not trainer.enable_validation and (
            (trainer.fit_loop.total_batch_idx + 1) % trainer.val_check_interval == 0
        )
        if self._stop or periodic:
            self._save(trainer, self.folder.last_checkpoint)

    # Stopping waits until here, because a resumed run would not log or validate the saved step.
    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._obey_signal(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Resuming passes through the end of the validation at which the checkpoint was saved.
        if trainer.sanity_checking or trainer.global_step == self._validated_step:
            return
        self._validated_step = trainer.global_step
        score = float(trainer.callback_metrics.get(self.monitor, math.nan))
        self._score = score if math.isfinite(score) else None
        better = self._score is not None and (self.best_score is None or score < self.best_score)
        # Best first: a kill between the two then only repeats some steps.
        if trainer.strategy.broadcast(better):
            self._save(trainer, self.folder.best_checkpoint)
            self.best_score = score
        self._save(trainer, self.folder.last_checkpoint)
        self._score = None
        self._agree_on_signal(trainer)
        self._obey_signal(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step != self._saved_step:
            self._save(trainer, self.folder.last_checkpoint)
        self._obey_signal(trainer)

    def _save(self, trainer: Trainer, path: Path) -> None:
        weights = [weight.detach() for weight in trainer.lightning_module.parameters()]
        if not torch.nn.utils.get_total_norm(weights, math.inf).isfinite():
            raise Diverged.at("Some weights are NaN or infinite", trainer.global_step)
        trainer.save_checkpoint(path, weights_only=False)
        self._saved_step = trainer.global_step

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self._signal = number

    def _agree_on_signal(self, trainer: Trainer) -> None:
        """Take up a signal that any rank has received, so that all stop at the same step."""
        self._stop = self._signal
        if trainer.world_size > 1:
            number = torch.tensor(self._stop, device=trainer.strategy.root_device)
            torch.distributed.all_reduce(number, torch.distributed.ReduceOp.MAX)
            self._stop = int(number)

    def _obey_signal(self, trainer: Trainer) -> None:
        if self._stop:
            raise Interrupted(self._stop, trainer.global_step)
