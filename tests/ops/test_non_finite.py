"""NaN, infinite and huge coordinates: one rule at every rank, in every dtype, on every device."""

import itertools
import math

import pytest
import torch

from stnkit import functional, reference

from .cases import PADDINGS, SAMPLING_MODES
from .checks import assert_same, assert_values, deterministic, output_and_gradients
from .layouts import arrange

NAN, INF = math.nan, math.inf
_HUGE = (3e9, -3e9, 1e19, -1e30, 3e38)
_REPEATING = ("reflection", "circular")

modes = pytest.mark.parametrize("mode", SAMPLING_MODES)
paddings = pytest.mark.parametrize("padding", PADDINGS)


def fill_for(padding):
    return 7.0 if padding in ("constant", "cutoff") else 0.0


@modes
@paddings
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("library", [functional, reference], ids=["ours", "oracle"])
def test_the_rule(library, rank, padding, mode, device):
    fill = fill_for(padding)
    edges = {"border": [40, 10], "reflection": [NAN, NAN], "circular": [NAN, NAN]}
    expected = [NAN, *edges.get(padding, [fill, fill])]
    line = torch.tensor([10.0, 20, 40], device=device).expand(1, 1, *[5] * (rank - 1), 3)
    for axis, dtype in itertools.product(range(rank), (torch.float32, torch.float64)):
        grid = torch.zeros(1, 3, rank, dtype=dtype, device=device)
        grid[..., axis] = torch.tensor([NAN, INF, -INF])
        output, to_image, to_grid = output_and_gradients(
            lambda *t: library.grid_sample(*t, mode, padding, fill=fill),
            [line.transpose(-1, -1 - axis).to(dtype), grid],
            torch.ones(1, 1, 3),
        )
        assert_values(output, expected, 1e-6)
        assert_values(to_image.sum(), [2 if padding == "border" else 0], 1e-6)
        assert not to_grid[..., axis].any() and not to_grid[0, 0].any()
        assert to_grid.isfinite().all()


@paddings
def test_nan_on_any_axis_wins_over_outside_on_another(padding, device):
    grid = torch.tensor([[[NAN, 9], [INF, NAN], [-9, NAN]]], device=device)
    image = torch.ones(1, 1, 4, 4, device=device)
    assert functional.grid_sample(image, grid, padding_mode=padding).isnan().all()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64], ids=str)
@paddings
def test_nan_gives_the_fill_in_integer_images(padding, dtype, device):
    image = torch.full((1, 1, 4, 4), 50, dtype=dtype, device=device)
    grid, fill = torch.tensor([[[NAN, 0], [0, 0]]], device=device), fill_for(padding)
    for mode in SAMPLING_MODES if dtype == torch.uint8 else ["nearest"]:
        assert_values(functional.grid_sample(image, grid, mode, padding, fill=fill), [fill, 50])


@pytest.mark.parametrize("align_corners", [False, True])
def test_infinity_is_outside_an_axis_of_one_pixel(align_corners, device):
    image, grid = torch.ones(1, 1, 1, device=device), torch.full((1, 1, 1), INF, device=device)
    assert_values(functional.grid_sample(image, grid, align_corners=align_corners), [0])
    assert_values(functional.grid_sample(image, grid, "bilinear", "border", align_corners), [1])


def _spoilt(tensor, values):
    """About one entry in six replaced by one of `values`."""
    choice = torch.tensor(values)[torch.randint(len(values), tensor.shape)]
    return torch.where(torch.rand(tensor.shape) < 1 / 6, choice, tensor)


_TILED = [
    pytest.param((2, 3, 24, 32), (40, 36), "planar", marks=pytest.mark.sanitize, id="planar"),
    pytest.param((2, 16, 24, 32), (20, 36), "channels_last", marks=pytest.mark.sanitize, id="last"),
    pytest.param((1, 2, 4, 8, 16), (4, 6, 36), "planar", id="volume"),
    pytest.param((2, 5, 64), (300,), "strided", id="line"),
]


@modes
@paddings
@pytest.mark.parametrize(("shape", "size", "layout"), _TILED)
def test_wild_points_do_not_disturb_their_neighbours(shape, size, layout, padding, mode, device):
    """Tiles, footprints and shared sums see sane points and wild ones together."""
    rank = len(size)
    smooth = reference.affine_grid(torch.eye(rank, rank + 1).expand(shape[0], -1, -1), size)
    # Odd multiples of 1/1024 are exact in float32, and never on a pixel's centre or edge.
    smooth = ((smooth * 512).floor() + 0.5) / 512
    wild = (NAN, INF, -INF) + (() if padding in _REPEATING else _HUGE)
    image, grid = torch.randn(shape), _spoilt(smooth, wild)

    def sample(library):
        return lambda *t: library.grid_sample(*t, mode, padding, fill=fill_for(padding))

    exact = output_and_gradients(sample(reference), [image.double(), grid.double()])
    for repeatable in (False, True):
        with deterministic(repeatable):
            tensors = [arrange(image.to(device), layout), grid.to(device)]
            actual = output_and_gradients(sample(functional), tensors)
        assert_same([result.double() for result in actual], exact, 3e-4)


@modes
@pytest.mark.parametrize("padding", _REPEATING)
@pytest.mark.parametrize(("shape", "size", "layout"), _TILED)
def test_huge_points_land_somewhere_on_a_repeating_image(
    shape, size, layout, padding, mode, device
):
    image = arrange(torch.ones(shape, device=device), layout)
    grid = _spoilt(torch.rand(shape[0], *size, len(size)), _HUGE[:-1]).to(device)
    output, to_image, _ = output_and_gradients(
        lambda *t: functional.grid_sample(*t, mode, padding),
        [image, grid],
        torch.ones(*shape[:2], *size),
    )
    assert_same(output, torch.ones_like(output), 1e-5)
    assert_values(to_image.sum(), [output.numel()], 1e-5)


@paddings
@pytest.mark.parametrize("projective", [False, True])
@pytest.mark.parametrize(("shape", "size", "layout"), _TILED)
def test_a_diverged_theta_spoils_only_its_own_image(
    shape, size, layout, projective, padding, device
):
    rank = len(size)
    thetas = 0.9 * torch.eye(rank + projective, rank + 1).repeat(9, 1, 1)
    for item, value in enumerate((NAN, INF, -INF, *_HUGE), start=1):
        thetas[item, item % thetas.shape[1], item % (rank + 1)] = value
    images = arrange(torch.randn(9, *shape[1:], device=device), layout)
    upstream = torch.randn(9, shape[1], *size)

    def run(count):
        return output_and_gradients(
            lambda *t: functional.warp(*t, size, padding_mode=padding),
            [images[:count], thetas[:count].to(device)],
            upstream[:count],
        )

    together = run(9)
    assert_same([result[:1] for result in together], run(1), 2e-3)
    output, to_images, _ = together
    assert output[1].isnan().all() and not to_images[1].any()
    assert to_images.isfinite().all()


@pytest.mark.parametrize("projective", [False, True])
def test_nan_theta_has_zero_gradient(projective, device):
    theta = torch.eye(2 + projective, 3, device=device)[None]
    theta[0, 0, 2] = NAN
    tensors = [torch.randn(1, 2, 5, 6, device=device), theta]
    assert not output_and_gradients(functional.warp, tensors)[2].any()


def test_splat_drops_undefined_points_even_with_nan_values(device):
    values = torch.tensor([[[NAN, 3.0, NAN]]], device=device)
    grid = torch.tensor([[[NAN], [1.0], [INF]]], device=device)
    assert_values(functional.splat(values, grid, 2, coordinates="pixel"), [0, 3])


@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_point_beyond_an_end_touches_no_further_pixel(padding, dtype, device):
    """A kernel may move its pair of taps onto the image, but must not use the pixel gained."""
    image = torch.full((3, 1, 4, 4), math.nan, dtype=dtype, device=device)
    image[..., -1] = 2
    grid = torch.tensor([3.5, 1.25], device=device).repeat(3, 1, 9, 1)
    leaves = [image.requires_grad_(), grid.requires_grad_()]
    output = functional.grid_sample(*leaves, padding_mode=padding, coordinates="pixel")
    assert (output == (1 if padding == "zeros" else 2)).all()
    by_grid = torch.autograd.grad(output.sum(), grid, retain_graph=True)[0]
    assert (by_grid == grid.new_tensor([-2 if padding == "zeros" else 0, 0])).all()
    by_image = torch.autograd.grad(output, leaves, torch.full_like(output, math.nan))[0]
    assert by_image[..., 1:3, -1].isnan().all() and (by_image[..., :-1] == 0).all()
