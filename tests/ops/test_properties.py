"""Seeded random shapes, strides and options, mostly tiny: the corners that tables forget."""

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from .cases import (
    FLOATS,
    GRID_MOTIONS,
    MATRIX_MOTIONS,
    PADDINGS,
    RESIZE_MODES,
    SAMPLING_MODES,
    Case,
)
from .checks import check_against_reference, deterministic
from .layouts import LAYOUTS

quick = settings(
    max_examples=120,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def images(draw, op):
    rank = draw(st.integers(1, 3))
    lengths = st.tuples(*[st.integers(1, (70, 20, 7)[rank - 1])] * rank)
    dtypes = FLOATS if op == "splat" else (*FLOATS, torch.uint8)
    return Case(
        op,
        (draw(st.integers(1, 3)), draw(st.integers(1, 9)), *draw(lengths)),
        draw(lengths),
        dtype=draw(st.sampled_from(dtypes)),
        layout=draw(st.sampled_from(LAYOUTS)),
        upstream_layout=draw(st.sampled_from(LAYOUTS)),
    )


@st.composite
def samplers(draw):
    op = draw(st.sampled_from(["grid_sample", "warp", "splat"]))
    case = draw(images(op))
    paddings = draw(st.tuples(*[st.sampled_from(PADDINGS)] * case.rank))
    case = case.with_options(
        mode=draw(st.sampled_from(SAMPLING_MODES)),
        padding_mode=paddings,
        align_corners=draw(st.booleans()),
    )
    if op != "warp":
        kinds = st.sampled_from(["normalized", "pixel", "displacement"])
        case = case.with_options(coordinates=draw(kinds))
    crops = st.lists(st.integers(0, case.shape[0] - 1), min_size=1, max_size=5).map(tuple)
    return case.but(
        motion=draw(st.sampled_from(MATRIX_MOTIONS if op == "warp" else GRID_MOTIONS)),
        index=draw(st.none() | crops),
        channel_fill=op != "splat" and bool({"constant", "cutoff"} & set(paddings)),
    )


@st.composite
def resizes(draw):
    mode = draw(st.sampled_from(RESIZE_MODES))
    case = draw(images("resize")).with_options(mode=mode, antialias=draw(st.booleans()))
    if mode in ("bilinear", "bicubic", "lanczos"):
        case = case.with_options(align_corners=draw(st.booleans()))
    if draw(st.booleans()):
        # Factors that are not quite the ratio of the sizes, so that the step differs from it.
        pairs = zip(case.shape[2:], case.size, strict=True)
        factors = tuple((new + draw(st.floats(0.01, 0.99))) / old for old, new in pairs)
        case = case.with_options(scale_factor=factors)
    return case


@quick
@given(case=samplers(), repeatable=st.booleans())
def test_samplers(case, repeatable, device):
    with deterministic(repeatable):
        check_against_reference(case, device)


@quick
@given(case=resizes())
def test_resize(case, device):
    check_against_reference(case, device)
