"""Checks the names of options, and gives their canonical spellings."""

from collections.abc import Sequence

from stnkit._ops.library import FILTERS, PADDINGS, SOURCES
from stnkit._settings import check_choice

_SPELLINGS = {"linear": "bilinear", "trilinear": "bilinear", "cubic": "bicubic"}
_SAMPLING_MODES = {name: name for name in ("nearest", "bilinear", "bicubic")} | _SPELLINGS
_RESIZE_MODES = {name: name for name in FILTERS} | _SPELLINGS
_GRID_UNITS = tuple(name for name in SOURCES if name != "matrix")


def sampling_mode(mode: str, antialias: bool = False) -> str:
    mode = _SAMPLING_MODES[check_choice("mode", mode, _SAMPLING_MODES)]
    if antialias and mode == "nearest":
        raise ValueError("antialias=True needs an interpolating mode, got mode='nearest'")
    return mode


def resize_mode(mode: str) -> str:
    return _RESIZE_MODES[check_choice("mode", mode, _RESIZE_MODES)]


def grid_units(coordinates: str) -> str:
    return check_choice("coordinates", coordinates, _GRID_UNITS)


def paddings(padding_mode: str | Sequence[str], rank: int) -> tuple[str, ...]:
    """One padding for each axis, x first."""
    if isinstance(padding_mode, str) or not isinstance(padding_mode, Sequence):
        return (check_choice("padding_mode", padding_mode, PADDINGS),) * rank
    if len(padding_mode) != rank:
        raise ValueError(
            f"padding_mode must be one name, or one for each of {rank} axes, got {padding_mode!r}"
        )
    return tuple(check_choice("padding_mode", name, PADDINGS) for name in padding_mode)


def require_one_of(size: object, scale_factor: object) -> None:
    if (size is None) == (scale_factor is None):
        raise ValueError(
            "exactly one of size and scale_factor must be given, "
            f"got size={size!r} and scale_factor={scale_factor!r}"
        )
