"""Gradients that arrive from above are not always tame, and integer sums must cope with them."""

import math

import pytest
import torch

from stnkit import functional, reference

from .cases import Case, resize_case
from .checks import Oracle, assert_rounded_once, assert_same, deterministic, output_and_gradients
from .tables import over

_CASES = [
    case.but(dtype=torch.float32, layout=layout, shape=(2, channels, 45, 64))
    for layout, channels in (("planar", 3), ("channels_last", 16))
    for case in (
        Case("grid_sample", (), (70, 50), motion="inside"),
        Case("grid_sample", (), (70, 50), {"mode": "bicubic"}, motion="inside"),
        Case("warp", (), (30, 40), motion="inside"),
        Case("warp", (), (70, 50), {"padding_mode": "border"}, motion="inside"),
        resize_case((), (20, 27)),
        resize_case((), (70, 75), mode="bicubic"),
    )
]


@pytest.fixture(params=["default", "deterministic"], autouse=True)
def _either_mode(request):
    with deterministic(request.param == "deterministic"):
        yield


def gradients(case, library, device, upstream):
    tensors = case.tensors(device).values()
    if library is reference:
        tensors = [tensor.double() for tensor in tensors]
    function = case.function(library, device)
    return [result.cpu() for result in output_and_gradients(function, tensors, upstream)[1:]]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@over(_CASES, sanitize_every=7)
def test_non_finite_value_reaches_its_own_taps_only(case, value, device):
    oracle = Oracle(case)
    oracle.upstream[1, 1, 11, 13] = value
    actual = gradients(case, functional, device, oracle.upstream)
    exact = gradients(case, reference, "cpu", oracle.upstream)
    if case.op == "resize":
        # A band may be padded with a few taps of weight zero, on which infinity makes NaN.
        spoilt = ~exact[0].isfinite()
        allowed = torch.max_pool2d(spoilt.float(), 5, 1, 2).bool()
        assert not actual[0][spoilt].isfinite().any()
        assert_rounded_once(actual[0][~allowed], exact[0][~allowed], oracle.noise)
        return
    assert_rounded_once(actual[0], exact[0], oracle.noise)
    assert_same(actual[1].isfinite(), exact[1].isfinite(), 0)
    finite = exact[1].isfinite()
    assert_rounded_once(actual[1][finite], exact[1][finite], oracle.noise)


@over(_CASES)
def test_stride_zero(case, device):
    oracle = Oracle(case)
    per_channel = torch.randn(1, case.shape[1], 1, 1, device=device)
    for seed in (per_channel[:, :1], per_channel):
        upstream = seed.expand(oracle.output.shape)
        actual = gradients(case, functional, device, upstream)
        dense = gradients(case, functional, device, upstream.contiguous())
        for ours, theirs in zip(actual, dense, strict=True):
            assert_rounded_once(ours, theirs.double(), oracle.noise)


@pytest.mark.parametrize("scale", [0.0, 1e-32, 1e30])
@over(_CASES)
def test_any_overall_scale(case, scale, device):
    oracle = Oracle(case)
    actual = gradients(case, functional, device, oracle.upstream * scale)
    for ours, exact in zip(actual, oracle.gradients.values(), strict=True):
        assert_rounded_once(ours, exact * scale, oracle.noise)


@pytest.mark.parametrize(
    "where",
    [
        pytest.param((0, 0, 11, 13), id="one-point"),
        pytest.param((slice(None), 0), id="one-channel"),
        pytest.param((0,), id="one-image"),
    ],
)
@over(_CASES, sanitize_every=11)
def test_tiny_values_survive_beside_huge_ones(case, where, device):
    """A pixel that no huge value reaches keeps the precision of its own tiny sum."""
    oracle = Oracle(case)
    huge = torch.zeros_like(oracle.upstream)
    huge[where] = 1e12
    reached = gradients(case, reference, "cpu", huge)[0] != 0
    # Where a position rounds across a pixel's centre, the huge value reaches one pixel further.
    clear = ~torch.max_pool2d(reached.float(), 3, 1, 1).bool()
    actual = gradients(case, functional, device, 1e-12 * oracle.upstream + huge)[0]
    assert_rounded_once(actual[clear], 1e-12 * oracle.gradients["image"][clear], oracle.noise)
