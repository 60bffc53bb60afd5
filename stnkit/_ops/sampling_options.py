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
    first_order = len(options) - (len(options) - 4) // 2
    return [
        [*options[:at], options[at] + 1, *options[at + 1 :]]
        for at in range(first_order, len(options))
    ]
