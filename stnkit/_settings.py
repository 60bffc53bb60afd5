"""Checks for settings. They can come from a config file, so any type can arrive."""

import math
from collections.abc import Collection, Sequence


def check_count(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    return value


def check_counts(name: str, values: object, length: int | None = None) -> tuple[int, ...]:
    if (
        isinstance(values, str)
        or not isinstance(values, Sequence)
        or length not in (None, len(values))
    ):
        amount = "" if length is None else f"{length} "
        raise ValueError(f"{name} must be a list of {amount}whole numbers, got {values!r}")
    return tuple(check_count(f"each of {name}", value) for value in values)


def check_number(name: str, value: object, minimum: float = 0, maximum: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not (math.isfinite(value) and minimum <= value <= maximum)
    ):
        span = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be a number {span}, got {value!r}")
    return float(value)


def check_positive(name: str, value: object) -> float:
    if (number := check_number(name, value)) == 0:
        raise ValueError(f"{name} must be above 0, got {value!r}")
    return number


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, got {value!r}")
    return value


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    return value
