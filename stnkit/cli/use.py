"""`stnkit evaluate`, `predict` and `export`: a checkpoint, and a few KEY=VALUE settings."""

import difflib
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from stnkit.cli.locations import CONFIG_DIR, is_bare_path
from stnkit.cli.messages import brief_errors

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


def _read_options(command: str, options: DictConfig, arguments: Sequence[str]) -> dict[str, Any]:
    see_help = f"`stnkit {command} --help` lists the keys."
    OmegaConf.set_struct(options, True)
    if "data" in options:
        OmegaConf.set_struct(options.data, False)  # Its keys depend on the checkpoint.
    for argument in arguments:
        key, equals, value = argument.lstrip("+").partition("=")
        if not equals:
            raise SystemExit(f"stnkit: expected KEY=VALUE, got {argument!r}. {see_help}")
        try:
            if is_bare_path(key, value):
                OmegaConf.update(options, key, value)
            else:
                options.merge_with_dotlist([f"{key}={value}"])
        except (ConfigAttributeError, ConfigKeyError):
            close = difflib.get_close_matches(key, [str(name) for name in options], n=1)
            hint = f"; did you mean {close[0]!r}?" if close else "."
            raise SystemExit(f"stnkit: unknown key {key!r}{hint} {see_help}") from None
    given = cast(dict[str, Any], OmegaConf.to_container(options))
    required = OmegaConf.load(CONFIG_DIR / f"{command}.yaml")
    for key in sorted(OmegaConf.missing_keys(required)):
        if not isinstance(given[key], str) or given[key] in ("???", ""):
            raise SystemExit(f"stnkit: {command} needs {key}=PATH. {see_help}")
    return given
