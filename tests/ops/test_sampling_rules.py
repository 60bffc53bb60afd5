"""The samplers' rules, on values small enough to work out by hand.

The reference takes the same tests, so that the oracle is itself checked against the rules.
"""

import math

import pytest
import torch

from stnkit import functional, reference

from .cases import PADDINGS, SAMPLING_MODES
from .checks import assert_same, assert_values, output_and_gradients

NAN, INF = math.nan, math.inf

modes = pytest.mark.parametrize("mode", SAMPLING_MODES)
ranks = pytest.mark.parametrize("rank", [1, 2, 3])
alignments = pytest.mark.parametrize("align_corners", [False, True])


@pytest.fixture(params=[functional, reference], ids=["ours", "oracle"])
def library(request):
    return request.param


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def tensor(request, device):
    return lambda values: torch.as_tensor(values, dtype=request.param, device=device)


@pytest.fixture
def read_line(library, tensor):
    """Values and slopes of the line 10, 20, 40, 80 at pixel positions."""

    def read(positions, padding, mode="bilinear", pixels=(10, 20, 40, 80), **options):
        def sample(grid):
            line = tensor([[pixels]])
            return library.grid_sample(line, grid, mode, padding, coordinates="pixel", **options)

        grid = tensor(positions).view(1, -1, 1)
        return output_and_gradients(sample, [grid], torch.ones(1, 1, len(positions)))

    return read


@pytest.mark.parametrize(
    ("padding", "options", "expected"),
    [
        ("zeros", {}, [0, 2.5, 7.5, 30, 60, 20, 0]),
        ("constant", {"fill": 4.0}, [4, 5.5, 8.5, 30, 61, 23, 4]),
        ("border", {}, [10, 10, 10, 30, 80, 80, 80]),
        ("reflection", {}, [20, 10, 10, 30, 80, 80, 40]),
        ("reflection", {"align_corners": True}, [40, 17.5, 12.5, 30, 70, 50, 20]),
        ("circular", {}, [40, 62.5, 27.5, 30, 62.5, 27.5, 20]),
        ("cutoff", {"fill": 4.0}, [4, 4, 10, 30, 80, 4, 4]),
        ("cutoff", {"fill": 4.0, "align_corners": True}, [4, 4, 4, 30, 4, 4, 4]),
    ],
    ids=str,
)
def test_paddings(padding, options, expected, read_line):
    assert_values(
        read_line([-2, -0.75, -0.25, 1.5, 3.25, 3.75, 5], padding, **options)[0], expected
    )


@pytest.mark.parametrize(
    ("padding", "options", "expected"),
    [
        ("zeros", {}, [10, 10, 20, 40, -80, 0]),
        ("constant", {"fill": 4.0}, [6, 10, 20, 40, -76, 0]),
        ("border", {}, [0, 0, 20, 40, 0, 0]),
        ("circular", {}, [-70, 10, 20, 40, -70, 10]),
        ("cutoff", {"fill": 4.0}, [0, 10, 20, 40, 0, 0]),
    ],
    ids=str,
)
def test_slope_at_whole_positions_is_the_right_hand_one(padding, options, expected, read_line):
    assert_values(read_line([-1, 0, 1, 2, 3, 4], padding, **options)[1], expected)


def test_nearest_rounds_half_to_even(read_line):
    values, slopes = read_line([-0.5, 0.5, 1.5, 2.5, 3.5], "zeros", "nearest")
    assert_values(values, [10, 10, 40, 40, 0])
    assert not slopes.any()


def test_circular_wraps_the_rounded_tap_not_the_point(read_line):
    values, _ = read_line([-1.5, 3.5, 4.5], "circular", "nearest", pixels=(10, 20, 40))
    assert_values(values, [20, 20, 20])


def test_cubic_border_clamps_taps_not_the_point(read_line):
    values, slopes = read_line([-0.5, -1.5], "border", "bicubic")
    assert_values(values, [10 - 10 * 0.09375, 10], 1e-6)
    assert slopes.flatten()[0] != 0


@modes
def test_fill_of_no_weight_adds_nothing(mode, read_line):
    assert_values(read_line([0, 1, 3, 4], "constant", mode, fill=NAN)[0], [10, 20, 80, NAN])
    assert_values(read_line([-0.5, 3.5, 4], "cutoff", mode, fill=INF)[0].isinf(), [0, 0, 1])


@modes
@pytest.mark.parametrize("padding", ["zeros", "constant", "cutoff"])
def test_outside_taps_never_read_the_image(padding, mode, read_line):
    values, slopes = read_line([-2.5, 5.5, 1e9], padding, mode, pixels=(NAN, INF, INF, NAN))
    assert not values.any() and not slopes.any()


@alignments
def test_cutoff_includes_the_frame_and_no_more(align_corners, library, tensor):
    one = tensor(1.0)
    beyond = one.nextafter(2 * one)
    grid = torch.stack([-beyond, -one, one, beyond]).view(1, 4, 1)
    output, to_image, _ = output_and_gradients(
        lambda *t: library.grid_sample(*t, "bilinear", "cutoff", align_corners, fill=-1.0),
        [tensor([[[10, 20, 40]]]), grid],
        torch.ones(1, 1, 4),
    )
    assert_values(output, [-1, 10, 40, -1])
    assert_values(to_image, [1, 0, 1])


def test_paddings_per_axis_go_x_first_and_constant_beats_zeros(library, tensor):
    image = tensor([[[[1, 2, 3], [4, 5, 6]]]])
    grid = tensor([[[-1, 0], [0, -1], [-1, -1], [-0.5, -0.5]]])

    def read(*paddings):
        return library.grid_sample(image, grid, "bilinear", paddings, fill=8.0, coordinates="pixel")

    assert_values(read("constant", "zeros"), [8, 0, 8, 4.25])
    assert_values(read("zeros", "constant"), [0, 8, 8, 4.25])
    assert_values(read("circular", "constant"), [3, 8, 8, 5])


@modes
@ranks
@pytest.mark.parametrize("padding", PADDINGS)
def test_whole_pixels_return_the_input_exactly(padding, rank, mode, library, tensor):
    image = tensor(torch.randn(2, 3, *(3, 7, 37)[-rank:]))
    axes = torch.meshgrid(*map(torch.arange, image.shape[2:]), indexing="ij")
    own = tensor(torch.stack(axes[::-1], -1))[None]
    for coordinates, grid in (("pixel", own), ("displacement", 0 * own)):
        assert_same(
            library.grid_sample(image, grid, mode, padding, coordinates=coordinates), image, 0
        )


def test_displacement_is_optical_flow(library, tensor):
    image = tensor(torch.randn(1, 2, 5, 6))
    flow = tensor([2, -1]).expand(1, 5, 6, 2)
    moved = library.grid_sample(image, flow, "bilinear", "circular", coordinates="displacement")
    assert_same(moved, image.roll((1, -2), (2, 3)), 0)


@modes
@alignments
@pytest.mark.parametrize("size", [(1001,), (49, 107), (1, 3), (3, 7, 23)], ids=str)
def test_identity_warp_is_exact(size, align_corners, mode, library, tensor):
    image, identity = tensor(torch.randn(1, 2, *size)), tensor(torch.eye(len(size) + 1))[None]
    for theta in (identity[:, :-1], identity):
        for padding in ("zeros", "cutoff", "reflection"):
            assert_same(library.warp(image, theta, None, mode, padding, align_corners), image, 0)


def test_aligned_end_points_are_exact(library, tensor):
    for length in [*range(2, 130), 1000, 4097]:
        grid = library.affine_grid(tensor([[[1, 0]]]), (length,), True)
        assert grid[0, [0, -1], 0].tolist() == [-1, 1], length


@alignments
def test_axis_of_one_has_coordinate_zero(align_corners, library, tensor):
    grid = library.affine_grid(tensor(torch.eye(2, 3))[None], (1, 1), align_corners)
    assert_values(grid, [0, 0])


def test_theta_maps_output_to_input_x_first(library, tensor):
    image = tensor([[[[1, 2, 3, 4], [5, 6, 7, 8]]]])
    assert_values(library.warp(image, tensor([[[1, 0, 0.5], [0, 1, 0]]])), [2, 3, 4, 0, 6, 7, 8, 0])
    assert_same(library.warp(image, tensor([[[0, 1, 0], [1, 0, 0]]]), (4, 2)), image.mT, 0)


@pytest.mark.parametrize("scale", [1, -2])
def test_beyond_the_horizon_is_infinitely_far(scale, library, tensor):
    # The divisor is 1 + 2x at x = -1, -0.5, 0, 0.5, 1. A projective matrix has no scale or sign.
    theta = scale * tensor([[[1, 0, 0], [0, 0, 0.25], [2, 0, 1]]])
    grid = library.affine_grid(theta, (1, 5), True)
    assert_values(grid[..., 0], [-INF, -INF, 0, 0.25, 1 / 3], 1e-7)
    assert_values(grid[..., 1], [INF, INF, 0.25, 0.125, 1 / 12], 1e-7)

    image = tensor([[[[1, 2], [3, 4]]]])
    for padding, expected in (("zeros", 0), ("border", 3), ("circular", NAN)):
        output, *gradients = output_and_gradients(
            lambda *t, padding=padding: library.warp(*t, (1, 5), "bilinear", padding, True),
            [image, theta],
        )
        assert_values(output[..., :2], [expected] * 2)
        assert all(gradient.isfinite().all() for gradient in gradients)


def test_horizon_through_the_centre_hides_everything(library, tensor):
    theta = tensor([[[1, 0], [1, 0]]])
    grid, gradient = output_and_gradients(lambda t: library.affine_grid(t, (5,)), [theta])
    assert grid.isinf().all() and not gradient.any()
    assert_values(library.affine_grid(tensor([[[0, 0], [2, 1]]]), (3,), True), [INF, 0, 0])


def test_splat_sums_and_does_not_normalise(library, tensor):
    values, grid = tensor([[[8, 4]], [[1, 1]]]), tensor([[[1.25], [2]], [[-0.5], [9]]])

    def splat(**options):
        return library.splat(values, grid, (3,), coordinates="pixel", **options)

    assert_values(splat(), [[0, 6, 6], [0.5, 0, 0]])
    assert_values(splat(batch_size=1), [0.5, 6, 6])
    index = torch.tensor([2, 0], device=values.device)
    assert_values(splat(index=index, batch_size=3), [[0.5, 0, 0], [0, 0, 0], [0, 6, 6]])
