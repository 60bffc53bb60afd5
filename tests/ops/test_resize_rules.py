"""Sizes, steps and windows of resize."""

import math

import numpy as np
import pytest
import torch

from stnkit import reference
from stnkit.functional import interpolate, resize

from .cases import RESIZE_MODES
from .checks import assert_same, assert_values


def ramp(length, device):
    return torch.arange(length, dtype=torch.float64, device=device)[None, None]


def test_output_length_is_floored_in_double(device):
    assert resize(ramp(100, device), scale_factor=0.29).shape[-1] == 28


def test_recomputed_factor_sets_only_the_size(device):
    image = ramp(10, device)
    recomputed = interpolate(image, scale_factor=0.45, mode="linear", recompute_scale_factor=True)
    assert_values(recomputed, [0.75, 3.25, 5.75, 8.25], 1e-12)
    given = interpolate(image, scale_factor=0.45, mode="linear")
    assert_values(given, [(i + 0.5) / 0.45 - 0.5 for i in range(4)], 1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize(("mode", "offset"), [("nearest", 0), ("nearest-exact", 0.5)])
def test_nearest_steps_in_float32(mode, offset, dtype, device):
    # Pairs on which float32, float64 and exact arithmetic disagree, and the shortcuts' sizes.
    for old, new in [(14, 46), (26, 22), (26, 44), (2, 41), (2, 47), (4, 41), (7, 7), (7, 14)]:
        step = np.float32(old) / np.float32(new)
        pixels = np.floor((np.arange(new, dtype=np.float32) + np.float32(offset)) * step)
        output = resize(ramp(old, device).to(dtype), new, mode)
        assert_values(output, np.minimum(pixels, old - 1).tolist())


def test_step_wins_over_a_doubled_size(device):
    output = resize(ramp(4, device), scale_factor=2.2, mode="nearest")
    assert_values(output, [0, 0, 0, 1, 1, 2, 2, 3])


@pytest.mark.parametrize(("antialias", "lobe"), [(True, -0.0625), (False, -0.09375)])
def test_cubic_coefficient_follows_antialias_even_when_enlarging(antialias, lobe, device):
    impulse = (ramp(9, device) == 4).double()
    output = resize(impulse, 17, "bicubic", antialias=antialias, align_corners=True)
    assert_values(output[..., 5:9], [lobe, 0, 0.5 - lobe, 1], 1e-12)


def test_lanczos_without_antialiasing_is_unstretched_and_clamped(device):
    distances = np.arange(-2, 4) - 0.5
    weights = np.sinc(distances) * np.sinc(distances / 3)
    first = weights @ np.array([0, 0, 0, 1, 2, 3]) / weights.sum()
    assert_values(resize(ramp(12, device), 6, "lanczos", antialias=False)[..., 0], [first], 1e-12)


@pytest.mark.parametrize("antialias", [False, True])
def test_one_aligned_output_reads_the_first_pixel(antialias, device):
    output = resize(ramp(9, device) + 3, 1, antialias=antialias, align_corners=True)
    assert_values(output, [3], 1e-12)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "area", "inter-area"])
def test_unfiltered_modes_ignore_antialias(mode, device):
    image = torch.randn(1, 2, 9, 11, device=device)
    assert_same(resize(image, 4, mode), resize(image, 4, mode, antialias=False), 0)


@pytest.mark.parametrize(("length", "shorter"), [(61, 47), (62, 54), (396, 110), (822, 72)])
def test_a_pixel_on_the_end_of_a_window_reaches_only_two_outputs(length, shorter, device):
    rows = torch.zeros(length, length, device=device).fill_diagonal_(math.nan)
    spoilt = resize(rows[:, None], (shorter,), "bilinear").isnan()
    assert spoilt.sum(-1).max() == 2


@pytest.mark.parametrize("mode", RESIZE_MODES)
def test_a_nan_pixel_stays_local(mode, device):
    image = torch.rand(2, 3, 64, 96, device=device)
    image[0, 1, 30, 40] = math.nan
    for size in ((20, 31), (100, 130)):
        spoilt = resize(image, size, mode).isnan().cpu()
        reached = reference.resize(image.cpu(), size, mode).isnan()
        assert spoilt[reached].all()
        # Bands may be padded with a few taps of weight zero.
        assert not spoilt[torch.max_pool2d(reached.float(), 7, 1, 3) == 0].any()


@pytest.mark.parametrize("leading", [(), (3,), (2, 3), (2, 1, 3), (2, 2, 2, 2)], ids=str)
@pytest.mark.parametrize("size", [(4,), (4, 9), (3, 4, 9)], ids=str)
def test_a_sequence_resizes_that_many_last_axes(size, leading, device):
    image = torch.randn(*leading, *(5, 6, 7)[: len(size)], dtype=torch.float64)
    assert_same(resize(image.to(device), size), reference.resize(image, size))


@pytest.mark.parametrize("spatial", [(6,), (6, 8), (6, 8, 4)], ids=str)
def test_a_scalar_resizes_all_axes_after_the_first_two(spatial, device):
    image = torch.randn(2, 3, *spatial, device=device)
    assert resize(image, 5).shape == (2, 3, *[5] * len(spatial))
    assert resize(image, scale_factor=0.5).shape == (2, 3, *(n // 2 for n in spatial))


def test_similar_calls_do_not_share_their_weights(device):
    image = torch.randn(1, 2, 20, 20, dtype=torch.float64)
    variants = [
        {"size": (9, 8)},
        {"size": (8, 9)},
        {"scale_factor": (0.49, 0.41)},
        {"size": (9, 8), "antialias": False},
        {"size": (9, 8), "align_corners": True},
        {"size": (9, 8), "mode": "bicubic"},
    ]
    for options in variants * 2:
        exact = reference.resize(image, **options)
        assert_same(resize(image.float().to(device), **options).double(), exact, 1e-6)
        assert_same(resize(image.to(device), **options), exact)
