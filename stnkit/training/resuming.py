"""What a resumed run takes over from its checkpoint, and what it may not change."""

import copy
import shutil
from collections.abc import Sequence
from pathlib import Path

from stnkit.training.checkpoints import Checkpoint, read_checkpoint
from stnkit.training.config import DATA_PATHS, SECTIONS, Config, check, settings_of
from stnkit.training.errors import RunError
from stnkit.training.files import replacing
from stnkit.training.run_folder import RunFolder
from stnkit.training.trust import check_trust

_PER_COMMAND = ("output_dir", "resume", "trusted")
# Where and how fast a run goes may change. What it learns from, and how, may not.
_FREE_SETTINGS = (*_PER_COMMAND, "backend", "threads", "compile", "matmul_precision")
_FREE_NAMES = (*DATA_PATHS, "workers", "evaluation_batch_size", "cuda_graph")


def stored(config: Config) -> Config:
    """Return the part of a config that its checkpoints keep."""
    return {key: value for key, value in config.items() if key not in _PER_COMMAND}


def read_resumed(config: Config) -> Checkpoint | None:
    return None if config["resume"] is None else read_checkpoint(config["resume"])


def _is_free(key: str) -> bool:
    if key == "trainer.accumulate_grad_batches":  # The place in the data is counted in it.
        return False
    section, _, rest = key.partition(".")
    return key in _FREE_SETTINGS or (
        bool(rest) and (section == "trainer" or rest.rpartition(".")[2] in _FREE_NAMES)
    )


def inherit(config: Config, checkpoint: Checkpoint, overrides: Sequence[str]) -> Config:
    """Return the checkpoint's config with the overrides applied, if none of them describes a run.

    Otherwise the command line is the whole description, and `config` is returned.
    """
    keys = [override.partition("=")[0].lstrip("+") for override in overrides]
    if not all(map(_is_free, keys)):
        return config
    check_trust(checkpoint.record.config, checkpoint.path, config["trusted"])
    settings = {key: value for key, value in config.items() if key not in SECTIONS}
    inherited = settings | copy.deepcopy(stored(checkpoint.record.config))
    for key in keys:
        *parents, name = key.split(".")
        source, target = config, inherited
        for parent in parents:
            source, target = source[parent], target.setdefault(parent, {})
        target[name] = source[name]
    return check(inherited)


def check_continues(checkpoint: Checkpoint, config: Config) -> None:
    """Raise if resuming would silently mix the saved run with another one."""
    if changes := _changes(checkpoint.record.config, config):
        raise RunError(
            "resume takes either all the overrides of the run that it continues or none of them: "
            + "; ".join(changes[:3])
        )
    if (steps := config["trainer"]["max_steps"]) < checkpoint.step:
        raise RunError(
            f"{checkpoint.path} is at step {checkpoint.step}, past trainer.max_steps={steps}"
        )


def _changes(saved: Config, config: Config) -> list[str]:
    before, now = (
        {"trainer.accumulate_grad_batches": 1} | settings_of(source) for source in (saved, config)
    )
    return [
        f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in before | now
        if not _is_free(key) and before.get(key) != now.get(key)
    ]


def take_over(folder: RunFolder, checkpoint: Checkpoint, config: Config) -> float | None:
    """Ready `folder` to continue from `checkpoint`, and return the score of its `best.ckpt`."""
    best_path = checkpoint.path.with_name(folder.best_checkpoint.name)
    best = None
    if best_path.exists():
        best = checkpoint if best_path == checkpoint.path else read_checkpoint(best_path)
    if folder.holds(checkpoint.path):
        last = folder.last_checkpoint
        if last.exists() and not last.samefile(checkpoint.path):
            raise RunError(
                f"resuming from {checkpoint.path.name} in place would replace {last}: "
                "resume from that file, or choose another output_dir"
            )
        if checkpoint.step < config["trainer"]["max_steps"]:
            folder.metrics.unlink(missing_ok=True)  # It will not describe the new checkpoints.
        folder.write_config(config)
    else:
        if best is not None and (
            best.step > checkpoint.step or _changes(best.record.config, config)
        ):
            best = None
        folder.claim(config)
        if best is not None:
            _copy(best.path, folder.best_checkpoint)
    if not folder.last_checkpoint.exists():
        _copy(checkpoint.path, folder.last_checkpoint)
    return None if best is None else best.record.score


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, replacing(target) as file:
        shutil.copyfileobj(original, file)
