"""`stnkit evaluate`, `predict` and `export`: a checkpoint, and a few KEY=VALUE settings."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from stnkit.cli.locations import CONFIG_DIR, is_bare_path
from stnkit.cli.messages import brief_errors
from stnkit.training.config import Config, describe_unknown_key, settings_of
from stnkit.training.errors import RunError

_FUNCTIONS = {
    "evaluate": "stnkit.training.evaluation:evaluate",
    "predict": "stnkit.inference.predict:predict",
    "export": "stnkit.inference.export:export",
}


def main(command: str, arguments: Sequence[str]) -> None:
    defaults = CONFIG_DIR / f"{command}.yaml"
    if "-h" in arguments or "--help" in arguments:
        print(f"usage: stnkit {command} KEY=VALUE ...\n\n{defaults.read_text()}", end="")
        return
    with brief_errors():
        options = _read_options(command, cast(DictConfig, OmegaConf.load(defaults)), arguments)
        resolve_name(_FUNCTIONS[command])(options)


def _read_options(command: str, options: DictConfig, arguments: Sequence[str]) -> Config:
    see_help = f"`stnkit {command} --help` lists the keys."
    required = sorted(OmegaConf.missing_keys(options))
    known = list(settings_of(cast(Config, OmegaConf.to_container(options))))
    OmegaConf.set_struct(options, True)
    if "data" in options:
        OmegaConf.set_struct(options.data, False)  # Its keys depend on the checkpoint.
    for argument in arguments:
        key, equals, value = argument.lstrip("+").partition("=")
        if not equals:
            raise RunError(f"expected KEY=VALUE, got {argument!r}. {see_help}")
        try:
            if is_bare_path(key, value):
                OmegaConf.update(options, key, value)
            else:
                options.merge_with_dotlist([f"{key}={value}"])
        except (ConfigAttributeError, ConfigKeyError):
            raise RunError(describe_unknown_key(key, known, f"{command} --help")) from None
    given = cast(Config, OmegaConf.to_container(options))
    for key in required:
        if not isinstance(given[key], str) or given[key] in ("???", ""):
            raise RunError(f"{command} needs {key}=PATH. {see_help}")
    return given
