"""Bytes, labels, mixed precisions and autocast."""

import itertools

import pytest
import torch

from stnkit import functional, reference
from stnkit.functional import affine_grid, grid_sample, resize, warp

from .cases import FLOATS
from .checks import assert_rounded_once, assert_same, assert_values, output_and_gradients
from .tables import BASICS, over

_LABELS = [torch.bool, torch.int8, torch.int16, torch.int32, torch.int64]


def test_bytes_round_half_to_even(device):
    image = torch.tensor([[[0, 1, 2, 3, 254, 255]]], dtype=torch.uint8, device=device)
    grid = torch.tensor([[[0.5], [1.5], [2.5], [4.5]]], device=device)
    assert_values(grid_sample(image, grid, coordinates="pixel"), [0, 2, 2, 254])
    assert_values(resize(image, 3, "area"), [0, 2, 254])


def test_bytes_saturate_once_not_per_axis(device):
    image = (torch.rand(1, 3, 16, 16) < 0.5).to(torch.uint8) * 255
    exact = reference.resize(image.double(), (37, 41), "bicubic")
    assert exact.min() < -10 and exact.max() > 265
    assert_rounded_once(resize(image.to(device), (37, 41), "bicubic"), exact, 1e-6)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", _LABELS, ids=str)
def test_labels_are_copied_exactly(dtype, layout, device):
    labels = torch.randint(-(2**62), 2**62, (2, 3, 6, 8))
    labels = (labels > 0 if dtype == torch.bool else labels.to(dtype)).to(memory_format=layout)
    fill = True if dtype == torch.bool else torch.iinfo(dtype).min + 1
    theta, grid = torch.randn(2, 2, 3), torch.randn(2, 5, 7, 2)
    calls = [
        lambda f, x: f.warp(x, theta.to(x.device), (9, 9), "nearest", "constant", fill=fill),
        lambda f, x: f.grid_sample(x, grid.to(x.device), "nearest", "zeros"),
        lambda f, x: f.grid_sample(x, grid.to(x.device), "nearest", "reflection"),
        lambda f, x: f.resize(x, (13, 3), "nearest"),
        lambda f, x: f.resize(x, (4, 19), "nearest-exact"),
    ]
    for call in calls:
        assert torch.equal(call(functional, labels.to(device)).cpu(), call(reference, labels))


@pytest.mark.parametrize("op", ["grid_sample", "warp", "splat"])
def test_any_float_image_takes_any_float_coordinates(op, device):
    size = ((4, 5),) if op == "splat" else ()
    for dtypes in itertools.product(FLOATS, FLOATS):
        coordinates = torch.randn(2, 2, 3) if op == "warp" else torch.randn(2, 4, 5, 2)
        tensors = [torch.randn(2, 3, 4, 5).to(dtypes[0]), coordinates.to(dtypes[1])]
        upstream = torch.randn(2, 3, 4, 5).to(dtypes[0])
        actual = output_and_gradients(
            lambda *t: getattr(functional, op)(*t, *size, mode="bicubic"),
            [tensor.to(device) for tensor in tensors],
            upstream,
        )
        exact = output_and_gradients(
            lambda *t: getattr(reference, op)(*t, *size, mode="bicubic"),
            [tensor.double() for tensor in tensors],
            upstream,
        )
        assert [result.dtype for result in actual] == [dtypes[0], *dtypes]
        for ours, theirs in zip(actual, exact, strict=True):
            assert_rounded_once(ours, theirs, 1e-5, str(dtypes))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_affine_grid_is_at_least_float32(dtype, device):
    theta = torch.randn(2, 2, 3).to(dtype)
    grid, gradient = output_and_gradients(lambda t: affine_grid(t, (9, 300)), [theta.to(device)])
    assert grid.dtype == torch.promote_types(dtype, torch.float32) and gradient.dtype == dtype
    assert_rounded_once(grid, reference.affine_grid(theta.double(), (9, 300)), 3e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("library", [functional, reference], ids=["ours", "oracle"])
@over(BASICS)
def test_autocast_and_tf32_change_nothing(case, library, dtype, device):
    case = case.but(dtype=dtype, motion="projective")
    function, tensors = case.function(library), case.tensors(device).values()
    with_full_precision = output_and_gradients(function, tensors)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            actual = output_and_gradients(function, tensors)
    finally:
        torch.set_float32_matmul_precision(before)
    for ours, theirs in zip(actual, with_full_precision, strict=True):
        assert_same(ours, theirs, 2 * torch.finfo(ours.dtype).eps + 1e-5)


@pytest.mark.parametrize("form", [list, tuple, torch.tensor])
def test_fill_per_channel(form, device):
    image = torch.zeros(1, 3, 2, 2, dtype=torch.uint8, device=device)
    far = torch.tensor([[[1.0, 0, 9], [0, 1, 0]]], device=device)
    output = warp(image, far, (1, 1), padding_mode="constant", fill=form([124.0, 300.0, -5.0]))
    assert_values(output, [124, 255, 0])
