"""Cases for the CPU kernels' special paths, which every instruction set runs."""

from itertools import product

import torch

from .cases import FLOATS, Case

_DTYPES = (*FLOATS, torch.uint8)
_LAYOUTS = ("planar", "channels_last")


def _nearest():
    """Copies go by element size, by channels, and by whether a row fills a vector."""
    for dtype, channels, layout in product(_DTYPES, (1, 2, 3, 6), _LAYOUTS):
        case = Case("grid_sample", (3, channels, 9, 11), (5, 7), {"mode": "nearest"}, "random")
        case = case.but(dtype=dtype, layout=layout)
        yield case.with_options(padding_mode="border")
        yield case.with_options(padding_mode=("zeros", "constant")).but(channel_fill=True)
        yield case.but(size=(1, 3))
    yield Case("warp", (1, 3, 40, 50), (11, 530), {"mode": "nearest"}, dtype=torch.float32)


def _staged():
    """Planar images of many channels, in one block or several, with a short one last."""
    modes = ("nearest", "bilinear", "bicubic")
    for (dtype, channels), mode in product(zip(_DTYPES, (9, 37, 70, 50, 18), strict=True), modes):
        options = {"mode": mode, "padding_mode": "constant"}
        yield Case("warp", (1, channels, 66, 64), (45, 67), options, channel_fill=True, dtype=dtype)


def _many_channels_last():
    for dtype, mode in product(_DTYPES, ("nearest", "bilinear")):
        case = Case("warp", (2, 37, 12, 13), (9, 21), {"mode": mode}, "inside", dtype=dtype)
        yield case.but(layout="channels_last")


def _sparse_resizes():
    """Few taps on a large source, with planes or channels in the lanes."""
    shapes = [
        ((3, 7, 900), (11,)),
        ((5, 1, 200, 300), (7, 9)),
        ((2, 17, 60, 70), (3, 4)),
        ((1, 70, 60, 70), (3, 4)),
        ((2, 3, 30, 40, 50), (2, 3, 2)),
    ]
    for (shape, size), dtype, layout in product(shapes, _DTYPES, _LAYOUTS):
        mode = "bicubic" if dtype == torch.float32 else "bilinear"
        options = {"mode": mode, "antialias": False}
        yield Case("resize", shape, size, options, dtype=dtype, layout=layout)


def _short_rows():
    """A nearest resize joins short rows with the axes after them, and then with the planes."""
    sizes = [((7, 5), (4, 3)), ((5, 4, 3), (2, 2, 2)), ((9, 3), (40, 2)), ((6,), (3,))]
    for (source, size), layout in product(sizes, (*_LAYOUTS, "strided")):
        yield Case("resize", (3, 2, *source), size, {"mode": "nearest"}, layout=layout)


def _growing_rows():
    """Planar rows that grow, forward or backward, with tables of one part and of several."""
    shapes = [
        ((2, 3, 9, 17), (11, 18)),
        ((2, 13, 19), (131,)),
        ((1, 25, 700), (1601,)),
        ((1, 2, 30, 70), (27, 33)),
        ((1, 1, 3, 9, 20), (2, 13, 47)),
    ]
    options = [{"antialias": False}, {"align_corners": True}, {"mode": "area"}]
    for (shape, size), each in product(shapes, options):
        yield Case("resize", shape, size, each, dtype=torch.float32)
    for dtype in (torch.bfloat16, torch.uint8):
        yield Case("resize", (2, 3, 30, 21), (29, 50), dtype=dtype)


PATHS = [
    *_nearest(),
    *_staged(),
    *_many_channels_last(),
    *_sparse_resizes(),
    *_short_rows(),
    *_growing_rows(),
]
