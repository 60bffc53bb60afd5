"""Turns Hydra's config into checked plain data, and a section of that into an object."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from stnkit._settings import check_choice, check_count, check_number
from stnkit.training.errors import RunError

Config = dict[str, Any]

MISSING_HEADER = "the very first line of an experiment or recipe must be `# @package _global_`"

_SECTIONS = ("data", "model", "task", "optimizer", "schedule", "trainer")
_KEYS = ("output_dir", "seed", "resume", "backend", "threads", *_SECTIONS)
# What a checkpoint fixes. The trainer's settings, the backend and the data's place may change.
_FIXED_ON_RESUME = ("seed", "data", "model", "task", "optimizer", "schedule")
_FREE_ON_RESUME = ("data.root", "data.evaluation_batch_size")


@contextmanager
def blame(section: str) -> Iterator[None]:
    """Report a failure inside the block as a fault in that section of the config."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, InstantiationException) and cause.__cause__:
            cause = cause.__cause__
        raise RunError(f"{section}: {cause}") from error


def build(config: Config, section: str, **arguments: Any) -> Any:
    """Call a section's `_target_`, with its settings as plain lists and dicts."""
    with blame(section):
        if "_target_" not in config[section]:
            raise ValueError("_target_ must name the class to build, and is missing")
        return instantiate(config[section], _convert_="all", **arguments)


def resolve(composed: DictConfig) -> Config:
    """Return the config as plain data, after the checks that need no heavy import."""
    config = cast(Config, OmegaConf.to_container(composed, resolve=True, throw_on_missing=True))
    with blame("config"):
        for key in config:
            if key in ("experiment", "recipe"):
                raise ValueError(MISSING_HEADER)
            if key not in _KEYS:
                raise ValueError(describe_unknown_key(str(key), _KEYS))
        if missing := [key for key in _KEYS if key not in config]:
            raise ValueError(f"missing keys: {', '.join(missing)}")
        for section in _SECTIONS:
            if not isinstance(config[section], dict):
                raise ValueError(f"{section} must be a group of settings, got {config[section]!r}")
        if check_count("seed", config["seed"], minimum=0) >= 2**32:
            raise ValueError(f"seed must be below 2**32, got {config['seed']}")
        check_choice("backend", config["backend"], ("stnkit", "torch"))
        if config["threads"] is not None:
            check_count("threads", config["threads"])
        if not isinstance(config["resume"], str | None):
            raise ValueError(f"resume must be a checkpoint's path, got {config['resume']!r}")
        for key in ("lr", "weight_decay", "momentum"):
            check_number(f"optimizer.{key}", config["optimizer"].get(key, 0))
        _check_trainer(config["trainer"])
    return config


def describe_unknown_key(key: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(key, known, n=1, cutoff=0.7)
    hint = f"; did you mean {close[0]!r}?" if close else "."
    return f"unknown key {key!r}{hint} `stnkit train --cfg job` lists the keys."


def _check_trainer(trainer: Config) -> None:
    check_count("trainer.max_steps", trainer.get("max_steps"))
    for key in ("val_check_interval", "log_every_n_steps", "accumulate_grad_batches"):
        check_count(f"trainer.{key}", trainer.get(key, 1))
    for key in ("max_epochs", "min_epochs", "limit_train_batches"):
        if trainer.get(key) is not None:
            raise ValueError(
                f"trainer.{key} does not apply to an endless training stream: "
                f"set trainer.max_steps instead (got {trainer[key]!r})"
            )


def check_same_run(saved: Config, config: Config) -> None:
    """Raise if resuming would silently mix the saved run with another one."""
    before, now = (
        dict(leaf for key in _FIXED_ON_RESUME for leaf in leaves(key, source[key]))
        for source in (saved, config)
    )
    changed = [
        f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in before | now
        if key not in _FREE_ON_RESUME and before.get(key) != now.get(key)
    ]
    if changed:
        raise RunError(
            f"resume needs the overrides of the run that it continues: {'; '.join(changed[:3])}"
        )


def leaves(key: str, node: object) -> Iterator[tuple[str, object]]:
    """Yield the dotted name and the value of every setting under `key`."""
    if isinstance(node, Mapping):
        for name, child in node.items():
            yield from leaves(f"{key}.{name}", child)
    else:
        yield key, node
