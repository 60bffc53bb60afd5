"""The samplers' options, as the list of integers that the kernels read.

The list is (filter, source, align_corners, is_gradient), then a padding for each axis, then a
derivative order for each axis, with x first.
"""

from collections.abc import Sequence

from stnkit._ops.library import FILTERS, PADDINGS, SOURCES

Options = Sequence[int]


def encode(mode: str, source: str, align_corners: bool, paddings: Sequence[str]) -> Options:
    head = [FILTERS[mode], SOURCES[source], 1 if align_corners else 0, 0]
    return head + [PADDINGS[padding] for padding in paddings] + [0] * len(paddings)


def decode(options: Options) -> tuple[str, str, bool, list[str]]:
    """The arguments of `encode`."""
    paddings = [list(PADDINGS)[number] for number in options[4 : _first_order(options)]]
    return list(FILTERS)[options[0]], list(SOURCES)[options[1]], aligns_corners(options), paddings


def _first_order(options: Options) -> int:
    return len(options) - (len(options) - 4) // 2


def is_matrix(options: Options) -> bool:
    return options[1] == SOURCES["matrix"]


def aligns_corners(options: Options) -> bool:
    return bool(options[2])


def as_gradient(options: Options) -> Options:
    """The same sampling, giving zero rather than NaN at an undefined point."""
    return [*options[:3], 1, *options[4:]]


def derivatives(options: Options) -> list[Options]:
    """The options of the sampling's derivative by each coordinate, x first."""
    options = as_gradient(options)
    return [
        [*options[:at], options[at] + 1, *options[at + 1 :]]
        for at in range(_first_order(options), len(options))
    ]
