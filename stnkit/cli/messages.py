"""Reports what a user has to fix in a line or two, without a stack trace."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import cast

import hydra
import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from stnkit.cli.locations import shipped_configs
from stnkit.training.config import MISSING_HEADER, Config, describe_unknown_key, settings_of
from stnkit.training.errors import RunError

_USER_FAULTS = (
    RunError,
    HydraException,
    OmegaConfBaseException,
    yaml.YAMLError,
    UnicodeDecodeError,
    OSError,
)


@contextlib.contextmanager
def brief_errors() -> Iterator[None]:
    if "HYDRA_FULL_ERROR" in os.environ:
        yield
        return
    # With this set, Hydra raises instead of printing its own trace and exiting.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    except _USER_FAULTS as error:
        raise SystemExit(f"stnkit: {_describe(error)}") from error
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except Exception as error:
        if type(error).__module__.startswith("submitit."):  # An extra, so it is not imported.
            raise SystemExit(f"stnkit: {str(error).strip() or error.__cause__}") from error
        raise
    finally:
        os.environ.pop("HYDRA_FULL_ERROR", None)


def _describe(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"config files must be saved as UTF-8: {error}"
    message = str(error).split("Config search path:")[0].strip()
    if re.search(r"Could not override '[\w/]+@(experiment|recipe)\.", message):
        return f"{message.partition(': ')[0]}: {MISSING_HEADER}"
    if "Could not find 'hydra/launcher/submitit" in message or "launcher/submitit_" in message:
        return "the Slurm and submitit launchers need `pip install 'stnkit[slurm]'`"
    # Hydra's only advice is to add the key with a plus sign, which is wrong for a misspelling.
    if match := re.match(r"Could not override '(.*)'\.\nTo append to your config", message):
        hint = _describe_unknown_key(match[1])
        return f"{hint}\nTo pass an argument that is not listed, write +{match[1]}=VALUE."
    return message


def _describe_unknown_key(unknown: str) -> str:
    with shipped_configs():
        defaults = cast(Config, OmegaConf.to_container(hydra.compose("train")))
    return describe_unknown_key(unknown, settings_of(defaults))
