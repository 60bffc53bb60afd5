"""Inputs that other samplers get wrong, with the right values."""

import pytest
import torch

from stnkit.functional import affine_grid, grid_sample, interpolate, resize, warp

from .cases import FLOATS
from .checks import assert_same, assert_values, deterministic, output_and_gradients

halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
ranks = pytest.mark.parametrize("rank", [1, 2, 3])


def gradient_of_sum(function, image):
    image = image.detach().requires_grad_()
    output = function(image)
    return torch.autograd.grad(output, image, torch.ones_like(output))[0]


@halves
@ranks
@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("channels", [1, 8])
def test_many_samples_on_one_spot_all_count(channels, repeatable, rank, dtype, device):
    image = torch.zeros(1, *[4] * rank, channels, dtype=dtype, device=device).movedim(-1, 1)
    size = {1: (16384,), 2: (128, 128), 3: (16, 32, 32)}[rank]
    grid = torch.zeros(1, *size, rank, device=device)
    collapsed = torch.zeros(1, rank, rank + 1, device=device)
    with deterministic(repeatable):
        for function in (lambda x: grid_sample(x, grid), lambda x: warp(x, collapsed, size)):
            assert gradient_of_sum(function, image).double().sum() == 16384 * channels


@halves
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area"])
@pytest.mark.parametrize("size", [(65536,), (256, 256), (32, 32, 64)])
def test_gradient_of_a_great_enlargement_is_complete(size, mode, dtype, device):
    image = torch.zeros(1, 1, *[4] * len(size), dtype=dtype, device=device)
    assert gradient_of_sum(lambda x: resize(x, size, mode), image).double().sum() == 65536


@halves
def test_identity_under_autocast(dtype, device):
    image = torch.rand(1, 1, 1024, 1024, device=device)
    theta = torch.eye(2, 3, device=device)[None]
    with torch.autocast(device.type, dtype):
        grid = affine_grid(theta, image.shape)
        assert grid.dtype == torch.float32
        assert_same(grid_sample(image, grid), image, 1e-4)
        assert_same(warp(image, theta), image, 0)
        assert_same(warp(image, theta.to(dtype)), image, 0)


@halves
def test_half_image_keeps_float32_coordinates(dtype, device):
    stripes = (torch.arange(4096, device=device) % 2).to(dtype).expand(1, 1, 2, -1)
    point = torch.tensor([[[[(2 * 4000.25 + 1) / 4096 - 1, 0.0]]]], device=device)
    assert_values(grid_sample(stripes, point), [0.25])


@halves
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_half_image_of_ones_gives_ones(mode, dtype, device):
    image = torch.ones(1, 1, 256, 256, dtype=dtype, device=device)
    grid = (1.9 * torch.rand(1, 64, 64, 2, device=device) - 0.95).to(dtype)
    assert (grid_sample(image, grid, mode) == 1).all()


@pytest.mark.parametrize("size", [(32, 32), (1, 1)])
def test_antialiasing_at_any_ratio(size, device):
    image = torch.linspace(0, 1, 4000, device=device).expand(1, 1, 4000, 4000).contiguous()
    output, gradient = output_and_gradients(
        lambda x: resize(x, size, "bicubic"), [image], torch.ones(1, 1, *size)
    )
    assert_same(output + output.flip(-1), torch.ones_like(output), 1e-5)
    assert_values(gradient.double().sum(), [size[0] * size[1]], 1e-5)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.uint8], ids=str)
def test_antialiasing_to_one_column(dtype, device):
    image = torch.arange(0, 160, 20, device=device)[:, None].repeat(1, 1, 1, 6).to(dtype)
    output = interpolate(image, (4, 1), mode="bilinear", antialias=True)
    exact = torch.tensor([100 / 7, 50, 90, 880 / 7], dtype=torch.float64)
    expected = exact.round() if dtype == torch.uint8 else exact
    assert_same(output.flatten(), expected.to(dtype), 1e-6)


@ranks
def test_aligned_antialiasing_is_centred(rank, device):
    def ramp_to(length, new_length):
        ramp = torch.arange(float(length), device=device).expand(1, 1, *[2] * (rank - 1), -1)
        size = (*[1] * (rank - 1), new_length)
        return resize(ramp, size, align_corners=True)

    assert_values(ramp_to(9, 3), [1, 4, 7], 1e-6)
    assert_values(ramp_to(3, 5), [0, 0.5, 1, 1.5, 2], 1e-6)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "bicubic"])
def test_factor_that_keeps_the_size_still_sets_the_step(mode, device):
    def stretch(rows):
        return interpolate(rows, scale_factor=1.1, mode=mode)

    identity = torch.eye(5, dtype=torch.float64, device=device)[None]
    forward, backward = output_and_gradients(stretch, [identity], identity)
    assert_same(backward, forward.mT)
    if mode == "linear":
        ramp = stretch(torch.arange(5.0, dtype=torch.float64, device=device)[None, None])
        assert_values(ramp, [max((i + 0.5) / 1.1 - 0.5, 0) for i in range(5)], 1e-12)


def test_stripes_shrink_to_flat(device):
    stripes = (torch.arange(255.0, device=device) % 2).expand(1, 1, 255, -1)
    assert resize(stripes, 32).std() < 0.005


def test_stripes_warp_to_flat(device):
    stripes = (torch.arange(255.0, device=device) % 2).expand(1, 1, 255, -1)
    theta = torch.eye(2, 3, device=device)[None]
    assert warp(stripes, theta, (32, 32), padding_mode="border", antialias=True).std() < 0.02
