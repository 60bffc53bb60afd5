"""The global random generators, which dropout draws from, across ranks and across a resume."""

import random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

_KEY = "random_states"


class KeepRandomStates(Callback):
    """Saves every rank's generators in each checkpoint, and restores them for the next step."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._saved: list[dict[str, Any]] = []
        self._started = False

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not self._started:
            checkpoint[_KEY] = self._saved
            return
        states = [_collect(pl_module.device)] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(states, states[0])
        checkpoint[_KEY] = states

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._saved = checkpoint.get(_KEY, [])

    # No earlier, because making the loaders or a first validation may draw numbers too.
    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        if self._started:
            return
        self._started = True
        if trainer.global_rank < len(self._saved):
            _restore(self._saved[trainer.global_rank], pl_module.device)
        elif trainer.global_rank > 0:
            # All ranks began with one seed, and would drop the same units.
            entropy = [self.seed, trainer.global_rank, trainer.global_step]
            seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
            torch.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)


def _collect(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    states = {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),  # An array is not plain data.
        "cpu": torch.get_rng_state(),
    }
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def _restore(states: dict[str, Any], device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)
