"""The cases: a small table for the whole contract, and a wide one for the tuned kernels."""

import itertools
import random

import pytest
import torch

from .cases import (
    GRID_MOTIONS,
    MATRIX_MOTIONS,
    PADDINGS,
    RESIZE_MODES,
    SAMPLING_MODES,
    Case,
    resize_case,
)
from .layouts import LAYOUTS

LINE, IMAGE, VOLUME = (2, 2, 7), (2, 2, 5, 6), (2, 2, 4, 3, 5)
SIZES = {LINE: (5,), IMAGE: (4, 3), VOLUME: (2, 3, 2)}
_REPEATS = (2, 0, 2, 2, 0)  # of four images, two are unused


def _small(op, shape, mode="bilinear", padding="zeros", *, options=(), **fields):
    options = {"mode": mode, "padding_mode": padding, **dict(options)}
    if "index" in fields:
        return Case(op, (4, *shape[1:]), SIZES[shape], options, **fields)
    return Case(op, shape, SIZES[shape], options, **fields)


_ALIGNED = {"align_corners": True}

# One plain case per operator, for checks that are too slow to run on every case.
BASICS = [
    Case("affine_grid", IMAGE, (4, 3)),
    _small("grid_sample", IMAGE, motion="random"),
    _small("warp", IMAGE),
    _small("splat", IMAGE, motion="random"),
    resize_case(IMAGE, (3, 8)),
]

_FILTERED = {"antialias": True}
# Both shrink along one direction and not the other, which is where the derivatives are hardest.
ANTIALIASED_BASICS = [
    _small("warp", IMAGE, options=_FILTERED),
    _small("grid_sample", IMAGE, "bicubic", "border", options=_FILTERED, motion="flow"),
]

CONTRACT = [
    *BASICS,
    *ANTIALIASED_BASICS,
    _small(
        *("warp", IMAGE, "bilinear", ("constant", "reflection")),
        options=_FILTERED,
        motion="projective",
        index=_REPEATS,
        channel_fill=True,
    ),
    Case("affine_grid", LINE, (5,), _ALIGNED, motion="projective"),
    Case("affine_grid", VOLUME, (2, 1, 3), _ALIGNED),
    Case("affine_grid", IMAGE, (4, 3), motion="projective"),
    _small("grid_sample", LINE, "bicubic", "circular", options={"coordinates": "pixel"}),
    _small("grid_sample", IMAGE, "nearest", "border", motion="random"),
    _small("grid_sample", IMAGE, "bicubic", "reflection", motion="zoom_out", options=_ALIGNED),
    _small("grid_sample", IMAGE, "bilinear", "cutoff", index=_REPEATS, options=_ALIGNED),
    _small("grid_sample", IMAGE, "bicubic", ("constant", "circular"), channel_fill=True),
    _small("grid_sample", IMAGE, options={"coordinates": "displacement"}, maps=1),
    _small("grid_sample", VOLUME, "bilinear", "border", motion="random").but(size=(6,)),
    _small("warp", LINE, "bilinear", "constant", options={"fill": 1.5}),
    _small("warp", IMAGE, "bicubic", "border", motion="projective", layout="channels_last"),
    _small("warp", IMAGE, "bilinear", "cutoff", index=_REPEATS, channel_fill=True),
    _small("warp", IMAGE, "bilinear", "reflection", maps=3).but(shape=(1, 2, 5, 6)),
    _small("warp", VOLUME, "bilinear", ("zeros", "border", "circular"), options=_ALIGNED),
    _small("splat", LINE, "bicubic", "reflection", index=_REPEATS),
    _small("splat", VOLUME, "bilinear", "circular", options={"coordinates": "pixel"}),
    resize_case(LINE, (3,), mode="lanczos"),
    resize_case(IMAGE, mode="bicubic", scale_factor=(1.7, 0.6), antialias=False),
    resize_case(IMAGE, (7, 4), mode="nearest-exact"),
    resize_case(VOLUME, (3, 5, 2), mode="area"),
    resize_case(VOLUME, (2, 4, 3), mode="bicubic", align_corners=True),
]


def _every_option():
    """Each mode with each padding and alignment, at each rank."""
    for shape, align in itertools.product(SIZES, (False, True)):
        aligned = {"align_corners": align}
        for motion in ("affine", "projective"):
            yield Case("affine_grid", shape, SIZES[shape], aligned, motion=motion)
        for mode, padding in itertools.product(SAMPLING_MODES, PADDINGS):
            filled = padding in ("constant", "cutoff")
            yield _small("warp", shape, mode, padding, options=aligned, channel_fill=filled)
            yield _small("splat", shape, mode, padding, options=aligned, motion="random")
            case = _small("grid_sample", shape, mode, padding, options=aligned, channel_fill=filled)
            yield case.but(motion="random", size=(60,))
            yield case.but(motion="zoom_out")
        for mode, antialias in itertools.product(RESIZE_MODES, (False, True)):
            if not align or mode in ("bilinear", "bicubic", "lanczos"):
                size = (3, 8, 1)[: len(shape) - 2]
                yield resize_case(shape, size, mode=mode, antialias=antialias, **aligned)


EVERY_OPTION = list(_every_option())

_CHANNELS = (1, 3, 5, 16, 37, 64)
_TUNED_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)
_MAIN_LAYOUTS = ("planar", "channels_last")
# (input, output) by rank: odd lengths, and rows of a multiple of 16 bytes in every dtype.
_TILED = {
    1: [((301,), (1111,)), ((256,), (640,))],
    2: [((45, 59), (70, 50)), ((40, 64), (36, 80))],
    3: [((7, 11, 19), (9, 10, 35)), ((6, 9, 32), (5, 12, 48))],
}


def _draw(rng, op, rank=2, **fixed):
    """A case with several tiles of output. Whatever is not `fixed` is drawn at random."""

    def pick(name, choices):
        return fixed[name] if name in fixed else rng.choice(choices)

    input_size, size = _TILED[rank][pick("aligned_rows", (0, 1))]
    channels = pick("channels", (1, 3, 3, 4, 5, 16) if rank < 3 else (1, 3, 8))
    dtype = pick("dtype", (torch.float32,) * 3 + _TUNED_DTYPES[1:3])
    layout = pick("layout", _MAIN_LAYOUTS * 2 + LAYOUTS)
    fields = {"dtype": dtype, "layout": layout}
    fields["upstream_layout"] = rng.choice((layout,) * 12 + LAYOUTS)
    shape = (2, channels, *input_size)
    if op == "resize":
        mode = pick("mode", RESIZE_MODES + ("bilinear", "bicubic") * 2)
        size = rng.choice([size, tuple(n // 3 + 1 for n in size), (size[0] // 4, *size[1:])])
        return resize_case(shape, size, mode=mode, antialias=rng.random() < 0.7).but(**fields)
    options = {"align_corners": rng.random() < 0.4}
    if op == "affine_grid":
        return Case(op, shape, size, options, pick("motion", MATRIX_MOTIONS), dtype=torch.float32)

    options["mode"] = pick("mode", ("nearest", "bicubic") + ("bilinear",) * 4)
    options["padding_mode"] = padding = pick("padding", PADDINGS + ("zeros", "border") * 2)
    fields["motion"] = pick("motion", MATRIX_MOTIONS[:2] if op == "warp" else ("flow", "affine"))
    fields["channel_fill"] = op != "splat" and padding in ("constant", "cutoff")
    if op != "warp":
        options["coordinates"] = rng.choice(("normalized",) * 4 + ("pixel", "displacement"))
    if pick("indexed", (False,) * 7 + (True,)):
        shape, fields["index"] = (4, *shape[1:]), _REPEATS[:3]
    return Case(op, shape, size, options, **fields)


def _tuned_samplers(rng):
    product = itertools.product
    for op in ("grid_sample", "warp"):
        # Vector paths are chosen by layout, channel count, element size and row alignment.
        for layout, channels, dtype in product(_MAIN_LAYOUTS, _CHANNELS, _TUNED_DTYPES):
            yield _draw(rng, op, layout=layout, channels=channels, dtype=dtype)
        for layout, dtype, rows in product(LAYOUTS, _TUNED_DTYPES, (0, 1)):
            channels = 16 if rows else 3
            yield _draw(rng, op, layout=layout, dtype=dtype, aligned_rows=rows, channels=channels)
        # Scatter paths are chosen by where the points fall.
        motions = MATRIX_MOTIONS if op == "warp" else GRID_MOTIONS
        for motion, mode, layout in product(motions, SAMPLING_MODES, _MAIN_LAYOUTS):
            yield _draw(rng, op, motion=motion, mode=mode, layout=layout, padding="zeros")
        for motion, padding in product(motions, PADDINGS[1:]):
            yield _draw(rng, op, motion=motion, padding=padding)
        for rank, motion, layout in product((1, 3), motions, _MAIN_LAYOUTS):
            yield _draw(rng, op, rank, motion=motion, layout=layout)
        for rank, mode in product((1, 3), SAMPLING_MODES):
            yield _draw(rng, op, rank, mode=mode, channels=3)
            yield _draw(rng, op, rank, mode=mode, channels=1, dtype=torch.uint8)
        for layout, channels in product(_MAIN_LAYOUTS, (1, 16, 37)):
            yield _draw(rng, op, layout=layout, channels=channels, indexed=True)
            case = _draw(rng, op, layout=layout, channels=channels, indexed=False)
            yield case.but(maps=1)
            yield case.but(shape=(1, *case.shape[1:]), maps=3)
    for rank, layout, size in product((1, 2, 3), _MAIN_LAYOUTS, ((2999,), (700, 4), (3, 5, 7, 9))):
        case = _draw(rng, "grid_sample", rank, layout=layout, channels=37 if rank == 2 else 3)
        yield case.but(size=size, motion="random").with_options(coordinates="normalized")
    for rank, motion in product((1, 2, 3), GRID_MOTIONS):
        yield _draw(rng, "splat", rank, motion=motion)
    for rank, motion, rows in product((1, 2, 3), MATRIX_MOTIONS[:2], (0, 1)):
        yield _draw(rng, "affine_grid", rank, motion=motion, aligned_rows=rows)


_RATIOS = [
    ((5, 4000), (5, 1)),
    ((4000, 6), (1, 6)),
    ((400, 416), (1, 1)),
    ((350, 401), (7, 8)),
    ((9, 4096), (30, 100)),
    ((130, 264), (65, 132)),
    ((128, 160), (112, 140)),
    ((33, 47), (33, 47)),
    ((33, 48), (66, 96)),
    ((13, 17), (104, 136)),
    ((1, 1), (8, 8)),
    ((200, 11), (23, 88)),
    ((11, 200), (88, 23)),
    ((4000,), (1,)),
    ((5000,), (1777,)),
    ((300,), (2400,)),
    ((40, 33, 48), (3, 4, 5)),
    ((5, 6, 8), (10, 12, 16)),
    ((30, 4, 50), (4, 31, 20)),
]


def _tuned_resizes(rng):
    product = itertools.product
    for layout, channels, dtype in product(_MAIN_LAYOUTS, _CHANNELS, _TUNED_DTYPES):
        yield _draw(rng, "resize", layout=layout, channels=channels, dtype=dtype)
    for layout, dtype, rows in product(LAYOUTS, _TUNED_DTYPES, (0, 1)):
        yield _draw(rng, "resize", layout=layout, dtype=dtype, aligned_rows=rows)
    for (input_size, size), mode in product(_RATIOS, RESIZE_MODES):
        case = _draw(rng, "resize", mode=mode, dtype=rng.choice((*_TUNED_DTYPES, torch.float32)))
        yield case.but(shape=(1, rng.choice((1, 3, 4)), *input_size), size=size)


# (input, output) by rank: odd lengths, rows of whole vectors, and a slight shrink.
_SHRUNK = {
    1: [((301,), (70,)), ((1200,), (300,)), ((50,), (44,))],
    2: [((45, 59), (13, 18)), ((60, 72), (19, 17)), ((21, 36), (20, 33))],
    3: [((7, 11, 13), (4, 5, 6)), ((8, 6, 24), (5, 3, 11)), ((6, 7, 8), (6, 7, 9))],
}


def _antialiased(rng):
    def draw(op, rank=2, mode=None, sizes=None, **fixed):
        mode = mode or rng.choice(("bilinear", "bilinear", "bicubic"))
        case = _draw(rng, op, rank, mode=mode, **{"channels": rng.choice((1, 3, 4, 6)), **fixed})
        input_size, size = sizes or rng.choice(_SHRUNK[rank])
        if op == "grid_sample":  # which takes a single line for a list of points
            size = tuple(max(length, 2) for length in size)
        return case.but(shape=(*case.shape[:2], *input_size), size=size).with_options(**_FILTERED)

    product, few = itertools.product, ((10, 12), (5, 4))
    for op in ("grid_sample", "warp"):
        for rank, padding in product((1, 2, 3), PADDINGS):
            yield draw(op, rank, "bilinear", padding=padding)
            yield draw(op, rank, padding=padding, dtype=torch.float64)
        for layout, dtype in product(LAYOUTS, _TUNED_DTYPES):
            yield draw(op, layout=layout, dtype=dtype)
        for motion in MATRIX_MOTIONS if op == "warp" else GRID_MOTIONS:
            for padding in ("zeros", "border", "reflection"):
                sizes = few if motion in ("zoom_out", "random") else None
                yield draw(op, motion=motion, padding=padding, sizes=sizes, indexed=False)
        for layout, channels in product(_MAIN_LAYOUTS, (37, 68)):
            yield draw(op, layout=layout, channels=channels, sizes=few)
        yield draw(op, indexed=True)
        yield draw(op, indexed=False).but(maps=1)
        case = draw(op, indexed=False)
        yield case.but(shape=(1, *case.shape[1:]), maps=3)
        # Footprints up to the widest and past it, on an image and on one that they wrap around.
        for sizes in (((70, 92), (5, 4)), ((1, 3), (1, 1)), ((40, 4), (1, 300))):
            yield draw(op, sizes=sizes, padding="circular")
            yield draw(op, sizes=sizes, padding="constant")
        yield draw(op, 3, "bilinear", ((20, 33, 36), (2, 2, 2)), channels=1)


ANTIALIASED = list(_antialiased(random.Random(0)))

_rng = random.Random(0)
TUNED = [*_tuned_samplers(_rng), *_tuned_resizes(_rng)]


def over(cases, sanitize_every=None):
    """Parametrize a test by `case`."""
    marks = [
        [pytest.mark.sanitize] if sanitize_every and number % sanitize_every == 0 else []
        for number in range(len(cases))
    ]
    params = [pytest.param(c, id=str(c), marks=m) for c, m in zip(cases, marks, strict=True)]
    return pytest.mark.parametrize("case", params)
