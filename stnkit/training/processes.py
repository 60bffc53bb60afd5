"""Fits Lightning's DDP launcher to a job that may be one of many in its process."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from unittest import mock

import torch
from lightning.pytorch import Trainer

from stnkit.training.config import Config
from stnkit.training.errors import Diverged, Interrupted


@contextlib.contextmanager
def ranks_of_one_job(trainer: Trainer, config: Config) -> Iterator[None]:
    """Within this, the trainer's further processes run this job alone. After it, they are gone.

    Lightning starts them by repeating `__main__` with `sys.argv`, which would run a whole sweep
    again, or a launcher's own program. It also leaves their addresses in the environment.
    """
    if trainer.world_size == 1:
        yield
        return
    same_imports = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    program = ModuleSpec("stnkit.training.rank", None)
    with (
        mock.patch.dict(os.environ, same_imports),
        mock.patch.object(sys, "argv", [program.name, json.dumps(config)]),
        mock.patch.object(sys.modules["__main__"], "__spec__", program),
    ):
        try:
            yield
        except (Diverged, Interrupted):
            raise
        except BaseException:
            # The others are waiting for this rank, and would for half an hour.
            for child in _children(trainer):
                child.kill()
                child.wait()
                child.returncode = 0  # Or Lightning's watcher would kill this process for it.
            raise
        finally:
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()
            for child in _children(trainer):
                child.wait()


def _children(trainer: Trainer) -> list[subprocess.Popen[bytes]]:
    return getattr(trainer.strategy.launcher, "procs", [])
