"""What `antialias=True` means for the samplers, and that every kernel path computes it."""

import itertools
import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from stnkit import GridSampler, Warp, functional, reference
from stnkit.functional import affine_grid, grid_sample, resize, warp

from .cases import PADDINGS, Case
from .checks import (
    Oracle,
    assert_same,
    assert_values,
    deterministic,
    leaves,
    output_and_gradients,
)
from .layouts import arrange
from .tables import ANTIALIASED, over

NAN, INF = math.nan, math.inf
paddings = pytest.mark.parametrize("padding", PADDINGS)
ranks = pytest.mark.parametrize("rank", [1, 2, 3])
libraries = pytest.mark.parametrize("library", [functional, reference], ids=["ours", "oracle"])


def rotation(rank, angle):
    turn = torch.zeros(rank, rank, dtype=torch.float64)
    turn[-1, 0], turn[rank // 2, 0] = angle / 2, angle
    return torch.linalg.matrix_exp(turn - turn.T)


def theta_of(linear, shift=0.0):
    return torch.cat([linear, torch.full_like(linear[:, :1], shift)], 1)[None]


def through(source, size, **options):
    """`warp`, or the same map as a grid."""
    if source == "theta":
        return lambda image, theta: warp(image, theta, size, **options)
    aligned = options.get("align_corners", False)
    return lambda image, theta: grid_sample(image, affine_grid(theta, size, aligned), **options)


sources = pytest.mark.parametrize("source", ["theta", "grid"])


@over(ANTIALIASED, sanitize_every=12)
def test_kernels_match_the_reference(case, device):
    oracle = Oracle(case)
    every = tuple(oracle.gradients)
    oracle.check(device, every)
    with deterministic():
        oracle.check(device, every[:1])
        oracle.check(device, every[1:2])


@libraries
@ranks
def test_the_definition(library, rank, device):
    """One output pixel, summed over a whole image with LAPACK's singular vectors."""
    length, stretches = 41, torch.tensor([3.3, 0.4, 1.7], dtype=torch.float64)[:rank]
    jacobian = rotation(rank, 0.6) * stretches @ rotation(rank, -1.1)
    image = torch.randn(1, 1, *[length] * rank, dtype=torch.float64)
    theta = theta_of(jacobian / length, 0.013)
    output = library.warp(image.to(device), theta.to(device), (1,) * rank, antialias=True)

    vectors, values, _ = torch.linalg.svd(jacobian)
    pixels = torch.cartesian_prod(*[torch.arange(length)] * rank).view(-1, rank).flip(-1)
    distance = pixels.double() - (length - 1) / 2 - 0.013 * length / 2
    weight = (1 - (distance @ (vectors / values.clamp(min=1) @ vectors.T)).abs()).relu().prod(-1)
    assert_values(output, [float(weight @ image.flatten() / weight.sum())], 1e-12)


@sources
@paddings
@ranks
@pytest.mark.parametrize("align_corners", [False, True])
def test_where_nothing_shrinks_it_is_plain(align_corners, rank, padding, source, device):
    """Values and gradients, at the identity and a shifted mirror image, which lie on kinks."""
    size, eye = (8 + align_corners,) * rank, torch.eye(rank, dtype=torch.float64)
    maps = [theta_of(eye), theta_of(-eye, 1.0), theta_of(0 * eye, 0.11)]
    maps += [theta_of(zoom * rotation(rank, 0.7), 0.07) for zoom in (1.0, 0.4)]
    # With a matrix that does shrink in the batch, no back end can hand the call to another.
    theta = torch.cat([*maps, theta_of(2 * eye)])
    options = {"padding_mode": padding, "align_corners": align_corners}
    for dtype, tolerance in ((torch.float64, 1e-11), (torch.float32, 3e-5)):
        tensors = [torch.randn(6, 2, *size).to(device, dtype), theta.to(device, dtype)]
        ours, plain = (
            output_and_gradients(through(source, size, antialias=antialias, **options), tensors)
            for antialias in (True, False)
        )
        assert torch.equal(ours[0][0], tensors[0][0])
        for actual, expected in zip(ours, plain, strict=True):
            scale = expected.abs().max()
            assert_same(actual[:5] / scale, expected[:5] / scale, tolerance)


def test_a_float32_grid_of_a_large_rotation_shrinks_nothing(device):
    image = torch.randn(1, 1, 2048, 2048, device=device)
    grid = affine_grid(theta_of(rotation(2, 0.3)).to(image), (2048, 2048))[:, 300:340, 300:700]
    assert_same(grid_sample(image, grid, antialias=True), grid_sample(image, grid), 1e-6)


@sources
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("shape", "size"),
    [((200,), (31,)), ((160, 192), (10, 12)), ((90, 20), (13, 31)), ((30, 22, 41), (9, 11, 10))],
    ids=str,
)
def test_an_axis_aligned_shrink_is_resize(shape, size, mode, source, device):
    image = torch.randn(1, 2, *shape, dtype=torch.float64, device=device)
    theta = torch.eye(len(size), len(size) + 1)[None].to(image)
    ours = through(source, size, mode=mode, antialias=True)(image, theta)
    interior = (..., *[slice(3, -3)] * len(size))
    assert_same(ours[interior], resize(image, size, mode)[interior])


@pytest.mark.parametrize("around", [1.0, 16.0, 32.0, 64.0])
def test_continuous_in_theta(around, device):
    """A jump would not get smaller with the step between zooms."""
    zooms = around * torch.linspace(0.995, 1.005, 801, dtype=torch.float64)
    theta = torch.cat([theta_of(zoom * rotation(2, 0.4) / 20, 0.01) for zoom in zooms])
    image = torch.randn(1, 1, 60, 60, dtype=torch.float64, device=device)
    outputs = warp(image, theta.to(device), (3, 3), antialias=True)
    assert outputs.diff(dim=0).abs().max() < 0.3 * outputs[::4].diff(dim=0).abs().max()


def test_a_squeeze_blurs_one_direction_only(device):
    """Stripes across a diagonal squeeze vanish, and stripes along it stay."""
    y, x = torch.meshgrid(*[torch.arange(256.0)] * 2, indexing="ij")
    image = torch.stack([torch.sin(0.9 * (x + y)), torch.sin(0.5 * (x - y))])[None].to(device)
    theta = theta_of(rotation(2, math.pi / 4) * torch.tensor([8.0, 1.0]) / 16).to(image)
    across, along = warp(image, theta, (16, 16), antialias=True)[0].std((1, 2))
    assert across < 0.02 and along > 0.6


@sources
@pytest.mark.parametrize(
    "stretches",
    [
        (2.3, 2.3),
        (1.0015, 1.0015),
        (19.0, 2.2),
        (41.0, 41.0),
        (70.0, 37.0),
        (2.1, 2.1, 2.1),
        (1.6, 0.0, 1.6),
        (0.0, 0.0, 1.8),
    ],
    ids=str,
)
def test_derivatives_at_equal_and_extreme_stretches(stretches, source, device):
    rank = len(stretches)
    linear = rotation(rank, 0.5) * torch.tensor(stretches).double() @ rotation(rank, 0.2) / 3
    image = torch.randn(1, 1, *[6] * rank, dtype=torch.float64, device=device)
    function = through(source, (2,) * rank, mode="bicubic", padding_mode="circular", antialias=True)
    theta = leaves([theta_of(linear, 0.03).to(device)])
    assert gradcheck(lambda t: function(image, t), theta, atol=1e-7, rtol=1e-6)
    assert gradgradcheck(lambda t: function(image, t), theta, atol=1e-6, rtol=1e-5, fast_mode=True)


def test_a_third_derivative_is_refused():
    (theta,) = leaves([theta_of(1.7 * rotation(2, 0.4))])
    total = warp(torch.randn(1, 1, 5, 5).double(), theta, mode="bicubic", antialias=True).sum()
    for _ in range(2):
        total = torch.autograd.grad(total, theta, create_graph=True)[0].sum()
    with pytest.raises(NotImplementedError, match="second order"):
        total.backward()


@pytest.mark.parametrize("seam", [200.0, 1e30, NAN, INF])
def test_a_jump_in_the_grid_blurs_nothing(seam, device):
    image = torch.randn(1, 1, 6, 220, device=device)
    flow = torch.full((1, 6, 12, 2), 0.25, device=device)
    flow[:, :, 7:, 0] = seam
    ours, plain = (
        grid_sample(image, flow, coordinates="displacement", antialias=on) for on in (True, False)
    )
    assert_same(ours, plain, 1e-6)


@pytest.mark.parametrize("shape", [(2, 9, 2), (2, 3, 3, 3, 2), (2, 1, 9, 2), (2, 9, 1, 2)], ids=str)
def test_a_point_list_is_refused(shape):
    with pytest.raises(ValueError, match=r"antialias=True .* 2 spatial axes.* neighbours"):
        grid_sample(torch.zeros(2, 1, 4, 4), torch.zeros(shape), antialias=True)


def _diverged(projective):
    sane = torch.tensor([[0.8, 0.3, 0.1], [-0.2, 0.9, 0.05], [0.1, 0.2, 1.0]], dtype=torch.float64)
    wild = [sane * torch.tensor([[1.1e6], [0.9e6], [1]]), sane * torch.tensor([1, 0, 1])]
    for value, (row, column) in itertools.product((NAN, INF), ((0, 0), (1, 2), (2, 1))):
        wild.append(sane.clone())
        wild[-1][row, column] = value
    horizon = sane.clone()
    horizon[2, 1] = 1.9
    return torch.stack([sane, horizon, *wild])[:, : 2 + projective]


@paddings
@pytest.mark.parametrize("projective", [False, True])
@pytest.mark.sanitize
def test_a_diverged_theta(projective, padding, device):
    theta = _diverged(projective)
    tensors = [torch.randn(len(theta), 2, 12, 16, dtype=torch.float64), theta]
    fill = 7.0 if padding in ("constant", "cutoff") else 0.0

    def run(library, tensors):
        options = {"padding_mode": padding, "fill": fill, "antialias": True}
        return output_and_gradients(lambda *t: library.warp(*t, (5, 4), **options), tensors)

    ours, exact = run(functional, [t.to(device) for t in tensors]), run(reference, tensors)
    assert_same(ours[:2], exact[:2], 1e-7)
    assert_same(ours[2][:4], exact[2][:4], 1e-6)
    huge = torch.cat([theta, 1e7 * theta, 1e25 * theta]).float()
    for repeatable in (False, True):
        with deterministic(repeatable):
            _, to_image, to_theta = run(
                functional, [torch.randn(len(huge), 2, 12, 16, device=device), huge.to(device)]
            )
        assert to_image.isfinite().all() and to_theta[:4].isfinite().all()


@paddings
@pytest.mark.sanitize
def test_wild_points_in_a_grid(padding, device):
    grid = affine_grid(theta_of(rotation(2, 0.4), 0.02), (9, 11))
    grid.view(-1)[torch.randperm(grid.numel())[:18]] = torch.tensor([NAN, INF, -INF] * 6).double()
    tensors = [torch.randn(1, 3, 20, 28, dtype=torch.float64), grid]

    def run(library, tensors):
        return output_and_gradients(
            lambda *t: library.grid_sample(*t, padding_mode=padding, antialias=True), tensors
        )

    assert_same(run(functional, [t.to(device) for t in tensors]), run(reference, tensors), 1e-9)


@sources
@pytest.mark.parametrize("repeatable", [False, True])
def test_nan_spreads_only_as_far_as_footprints(repeatable, source, device):
    theta = theta_of(rotation(2, 0.8) * torch.tensor([0.9, 0.3]), 0.01).float().to(device)
    image, upstream = torch.rand(1, 1, 48, 48, device=device), torch.ones(1, 1, 8, 8)
    function = through(source, (8, 8), antialias=True)
    marked, marked_upstream = torch.zeros_like(image), torch.zeros_like(upstream)
    image[..., 22, 25], marked[..., 22, 25] = NAN, 1
    upstream[..., 3, 4], marked_upstream[..., 3, 4] = INF, 1
    with deterministic(repeatable):
        output, to_image, _ = output_and_gradients(function, [image, theta], upstream)
    reached, reaching, _ = output_and_gradients(function, [marked, theta], marked_upstream)
    assert torch.equal(output.isnan(), reached != 0) and reached.any()
    assert torch.equal(to_image == INF, reaching != 0) and not to_image.isnan().any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_repeatable_sums_keep_small_gradients_beside_large(dtype, device):
    tensors = [torch.rand(1, 1, 64, 64), torch.eye(2, 3)[None]]
    upstream = torch.logspace(-25, 25, 16).expand(1, 1, 16, 16)
    function = through("grid", (16, 16), padding_mode="border", antialias=True)
    exact = output_and_gradients(function, [t.double() for t in tensors], upstream)[1]
    with deterministic():
        ours = output_and_gradients(function, [t.to(device, dtype) for t in tensors], upstream)[1]
    assert_same(ours.cpu() / exact, torch.ones_like(exact), 20 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("op", ["warp", "grid_sample"])
def test_gradients_are_repeatable_on_any_number_of_threads(op, device):
    options = {"padding_mode": "reflection", "antialias": True}
    case = Case(op, (2, 3, 120, 140), (50, 60), options, index=(1, 1, 0), dtype=torch.float32)
    results = []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        with deterministic():
            tensors = case.tensors(device).values()
            results.append(output_and_gradients(case.function(functional, device), tensors))
    assert_same(results[1:], results[:2], 0)


def test_layers_shapes_and_layouts(device):
    image = arrange(torch.randn(2, 4, 12, 16, device=device), "channels_last")
    theta = theta_of(rotation(2, 0.3)).to(image)
    expected = warp(image, theta, (4, 5), antialias=True)
    assert (expected - warp(image, theta, (4, 5))).abs().max() > 0.1
    assert_same(Warp((4, 5), antialias=True)(image[1], theta[0]), expected[1], 1e-6)
    assert_same(GridSampler(antialias=True)(image, affine_grid(theta, (4, 5))), expected, 1e-5)
    for empty in (image[:0], image[:, :0]):
        results = output_and_gradients(Warp((4, 5), antialias=True), [empty, theta])
        assert results[0].shape == (*empty.shape[:2], 4, 5) and not results[2].any()
