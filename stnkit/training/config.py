"""Turns Hydra's config into checked plain data, and a section of that into an object."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf

from stnkit._settings import check_choice, check_count, check_flag, check_number
from stnkit.training.errors import RunError

Config = dict[str, Any]

MISSING_HEADER = "the very first line of this config file must be `# @package _global_`"

SECTIONS = ("data", "model", "task", "optimizer", "schedule", "trainer")
_SETTINGS = ("output_dir", "seed", "resume", "backend", "threads", "compile", "matmul_precision")
DATA_PATHS = ("root", "atlas", "atlas_labels")
_KEYS = (*_SETTINGS, "trusted", *SECTIONS)
_EPOCH_KEYS = {
    **dict.fromkeys(["max_epochs", "min_epochs", "limit_train_batches"], "max_steps"),
    "check_val_every_n_epoch": "val_check_interval",
}


@contextmanager
def blame(section: str) -> Iterator[None]:
    """Report a failure inside the block as a fault in that section of the config."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, InstantiationException) and cause.__cause__:
            cause = cause.__cause__
        hint = ""
        if isinstance(cause.__cause__, ModuleNotFoundError) and "Error loading" in str(cause):
            hint = " Your own modules must be installed, or in a folder on PYTHONPATH."
        raise RunError(f"{section}: {cause}{hint}") from error


def build(config: Config, section: str, **arguments: Any) -> Any:
    """Call a section's `_target_`, with its settings as plain lists and dicts."""
    with blame(section):
        if "_target_" not in config[section]:
            raise ValueError("_target_ must name the class to build, and is missing")
        return instantiate(config[section], _convert_="all", **arguments)


def resolve(composed: DictConfig) -> Config:
    """Return the config as plain data, after the checks that need no heavy import."""
    try:
        plain = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise RunError(f"this config needs {error.full_key}=VALUE") from error
    return check(cast(Config, plain))


def check(config: Config) -> Config:
    """Return `config` with the data's paths absolute, so that checkpoints work from any folder."""
    with blame("config"):
        for key in config:
            if key in ("experiment", "recipe"):
                raise ValueError(f"{key}: {MISSING_HEADER}")
            if key not in _KEYS:
                raise ValueError(describe_unknown_key(str(key), _KEYS))
        if missing := [key for key in _KEYS if key not in config]:
            raise ValueError(f"missing keys: {', '.join(missing)}")
        for section in SECTIONS:
            if not isinstance(config[section], dict):
                raise ValueError(f"{section} must be a group of settings, got {config[section]!r}")
        if check_count("seed", config["seed"], minimum=0) >= 2**32:
            raise ValueError(f"seed must be below 2**32, got {config['seed']}")
        check_choice("backend", config["backend"], ("stnkit", "torch"))
        if config["threads"] is not None:
            check_count("threads", config["threads"])
        check_flag("compile", config["compile"])
        check_flag("trusted", config["trusted"])
        check_choice("matmul_precision", config["matmul_precision"], ("highest", "high", "medium"))
        if not isinstance(config["resume"], str | None):
            raise ValueError(f"resume must be a checkpoint's path, got {config['resume']!r}")
        for key in ("lr", "weight_decay", "momentum"):
            check_number(f"optimizer.{key}", config["optimizer"].get(key, 0))
        _check_trainer(config["trainer"])
        for name, value in settings_of(config).items():
            _check_plain(name, value)
    _anchor_paths(config["data"])
    return config


def _check_plain(name: str, value: object) -> None:
    """Anything else would be saved in checkpoints, which would then not load."""
    if isinstance(value, list | dict):
        for child in value.values() if isinstance(value, dict) else value:
            _check_plain(name, child)
    elif not isinstance(value, str | int | float | None):
        raise ValueError(f"{name} must be text, a number, a list or a group, got {value!r}")


def _anchor_paths(settings: Config) -> None:
    for key, value in settings.items():
        if isinstance(value, dict):
            _anchor_paths(value)
        elif key in DATA_PATHS and isinstance(value, str) and not value.startswith("~"):
            settings[key] = value if "://" in value else os.path.abspath(value)


def describe_unknown_key(key: str, known: Iterable[str], command: str = "train --cfg job") -> str:
    close = difflib.get_close_matches(key, known, n=1, cutoff=0.7)
    hint = f"; did you mean {close[0]!r}?" if close else "."
    return f"unknown key {key!r}{hint} `stnkit {command}` lists the keys."


def _check_trainer(trainer: Config) -> None:
    check_count("trainer.max_steps", trainer.get("max_steps"))
    for key in ("val_check_interval", "log_every_n_steps", "accumulate_grad_batches"):
        check_count(f"trainer.{key}", trainer.get(key, 1))
    for key, instead in _EPOCH_KEYS.items():
        if trainer.get(key) is not None:
            raise ValueError(
                f"trainer.{key} does not apply to an endless training stream: "
                f"set trainer.{instead} instead (got {trainer[key]!r})"
            )


def settings_of(config: Config, prefix: str = "") -> Config:
    """Return every setting under its dotted name."""
    flat: Config = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        flat |= settings_of(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
