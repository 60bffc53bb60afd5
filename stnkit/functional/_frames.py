"""How normalized coordinates lie on an axis of pixels, for the code around the kernels."""

from typing import NamedTuple


class AxisFrame(NamedTuple):
    """`pixel = scale * normalized + centre`, with pixel centres at whole numbers."""

    scale: float
    centre: float


def frame_of(length: int, align_corners: bool) -> AxisFrame:
    """One aligned pixel has no extent of its own, and is given that of an unaligned one."""
    return AxisFrame(max(length - align_corners, 1) / 2, (length - 1) / 2)
