"""What holds for every family of transforms."""

import copy

import pytest
import torch
import torch.nn.functional as F

from stnkit import SpatialTransformer
from stnkit.functional import resize
from stnkit.models.backends import apply_backend
from tests.nn.families import SIZES, Constant, centres, every, make, noise

both_conventions = pytest.mark.parametrize("align_corners", [False, True])


def some(name, rank, align_corners=False, seed=0, device="cpu"):
    family = make(name, rank).to(device)
    parameters = 0.06 * noise(2, family.num_parameters, seed=seed).to(device)
    return family(parameters, align_corners, SIZES[rank])


@every(but=["log_polar"])
@both_conventions
def test_zeros_are_the_identity(name, rank, align_corners):
    family, size = make(name, rank), SIZES[rank]
    transform = family(torch.zeros(2, family.num_parameters).double(), align_corners, size)
    expected = centres(size, align_corners).expand(2, *size, rank)
    torch.testing.assert_close(transform.grid(size), expected, rtol=0, atol=1e-15)
    torch.testing.assert_close(transform.determinants(size).log().abs().max().item(), 0.0)
    assert not family.state_dict()


@every()
@both_conventions
def test_the_grid_is_the_mapped_pixel_centres(device, name, rank, align_corners):
    transform, size = some(name, rank, align_corners, device=device), SIZES[rank]
    points = centres(size, align_corners).to(device)
    torch.testing.assert_close(transform.map_points(points), transform.grid(size))
    each = transform.map_points(points.expand(2, *size, rank))
    torch.testing.assert_close(each, transform.grid(size))


@every()
def test_the_inverse_returns_the_points(device, name, rank):
    transform = some(name, rank, device=device)
    points = (0.3 * noise(2, 7, rank, seed=1)).clamp(-0.9, 0.9).to(device)
    inverse = transform.inverse()
    torch.testing.assert_close(inverse.map_points(transform.map_points(points)), points)
    torch.testing.assert_close(inverse.inverse().map_points(points), transform.map_points(points))


@every([2])
@pytest.mark.parametrize("other", ["rigid", "projective", "thin_plate"])
def test_composition_applies_the_right_one_first(name, rank, other):
    outer, inner = some(name, rank), some(other, rank, seed=1)
    both = outer @ inner
    torch.testing.assert_close(both.grid((3, 4)), outer.map_points(inner.grid((3, 4))))
    assert (both.matrix is None) == (outer.matrix is None or inner.matrix is None)


@every()
def test_gradients_are_right_at_the_identity_and_away_from_it(name, rank):
    family, points = make(name, rank), 0.4 * noise(1, 3, rank)
    for spread in (0.05, 0) if name != "diffeomorphic" else (0.05,):  # It has a kink at zero.
        parameters = (spread * noise(1, family.num_parameters, seed=1)).requires_grad_()
        assert torch.autograd.gradcheck(
            lambda values: family(values, False, SIZES[rank]).map_points(points),
            parameters,
            fast_mode=True,
        )


@every([2, 3])
def test_neither_autocast_nor_half_weights_round_the_grid(device, name, rank):
    family, size = make(name, rank).to(device), SIZES[rank]
    parameters = (0.1 * noise(2, family.num_parameters)).to(device, torch.bfloat16)
    expected = family(parameters.double(), False, size).grid(size).float()
    with torch.autocast(device.type, torch.bfloat16):
        grid = family.bfloat16()(parameters, False, size).grid(size)
    torch.testing.assert_close(grid, expected, rtol=0, atol=2e-6)


@every([2, 3])
@both_conventions
def test_the_torch_backend_agrees_and_runs_none_of_our_kernels(name, rank, align_corners):
    family, size = make(name, rank), SIZES[rank]
    localizer = Constant(0.08 * noise(1, family.num_parameters))
    ours = SpatialTransformer(
        localizer, family, size[::-1], align_corners=align_corners, antialias=False
    )
    theirs = copy.deepcopy(ours)
    apply_backend(theirs, "torch")
    images = noise(2, 2, *size).requires_grad_()

    def run(model):
        output = model(images)
        return output, torch.autograd.grad(output.square().sum(), [images, *model.parameters()])

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        expected = run(theirs)
    assert not [event.name for event in profile.events() if "stnkit" in event.name]
    torch.testing.assert_close(run(ours), expected)


@every([2, 3], but=["log_polar", "b_spline", "dense", "diffeomorphic", "thin_plate"])
def test_a_bound_keeps_the_centre_on_the_image(name, rank):
    family = make(name, rank, max_shift=0.8)
    centre = family(100 * noise(50, family.num_parameters) / 20).map_points(torch.zeros(1, rank))
    assert 0.79 < centre.abs().max() < 0.80001


@every([2])
def test_a_bound_leaves_small_parameters_alone(name, rank):
    free, bounded = make(name, rank), make(name, rank, max_shift=0.5)
    parameters = 1e-4 * noise(2, free.num_parameters)
    grids = [family(parameters).grid((3, 3)) for family in (free, bounded)]
    torch.testing.assert_close(*grids, rtol=0, atol=1e-9)


@every([2, 3])
def test_it_recovers_a_known_warp(name, rank):
    family, size = make(name, rank), {2: (20, 24), 3: (9, 10, 12)}[rank]
    image = resize(noise(1, 6, *[4] * rank), size, "bicubic").float()
    localizer = Constant(torch.zeros(1, family.num_parameters))
    transformer = SpatialTransformer(localizer, family, size, padding_mode="border")
    truth = family(0.08 * noise(1, family.num_parameters, seed=2).float(), False, size)
    target = transformer.sample(image, truth)

    def miss():
        return (transformer.localize(image).grid(size) - truth.grid(size)).abs().mean().item()

    before = miss()
    optimizer = torch.optim.Adam(transformer.parameters(), 0.02, betas=(0.7, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 60)
    for _ in range(60):
        optimizer.zero_grad()
        F.mse_loss(transformer(image), target).backward()
        optimizer.step()
        schedule.step()
    assert miss() < before / 10
