import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stnkit import Affine, AntialiasResize, GridSampler, SpatialTransformer
from stnkit.models.backends import apply_backend
from stnkit.nn.transforms import MatrixMap, Transform
from tests.nn.families import Constant


def constant(*values):
    return Constant(torch.tensor(values, dtype=torch.float64))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_zero_parameters_are_the_identity(rank):
    affine = Affine(rank)
    transform = affine(torch.zeros(2, affine.num_parameters))
    points = torch.rand(2, 5, 3, rank)
    assert torch.equal(transform.matrix, torch.eye(rank, rank + 1).expand(2, -1, -1))
    assert torch.equal(transform.map_points(points), points)


def test_points_follow_the_matrix():
    transform = MatrixMap(torch.tensor([[[0.0, -1.0, 0.5], [2.0, 0.0, 0.25]]]))
    assert transform.map_points(torch.tensor([[1.0, 3.0]])).tolist() == [[-2.5, 2.25]]


@pytest.mark.parametrize("align_corners", [False, True])
def test_the_grid_is_the_mapped_pixel_centres(align_corners):
    transform = Affine()(torch.randn(3, 6, dtype=torch.float64), align_corners)
    centres = F.affine_grid(torch.eye(2, 3).double()[None], [1, 1, 4, 5], align_corners)
    torch.testing.assert_close(transform.grid((4, 5)), transform.map_points(centres))


def test_autocast_does_not_round_the_transform():
    with torch.autocast("cpu", torch.bfloat16):
        transform = Affine()(torch.full((1, 6), 2.0**-12, dtype=torch.bfloat16))
        point = transform.map_points(torch.ones(1, 2))
    assert point.tolist() == [[1 + 3 * 2.0**-12] * 2]


@pytest.mark.parametrize("backend", ["stnkit", "torch"])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("options", [("bilinear", "zeros", False), ("bicubic", "border", True)])
def test_values_and_gradients_match_torch(device, backend, fused, options):
    localizer = constant(-0.21, 0.33, 0.11, -0.27, 0.13, -0.07)
    transformer = SpatialTransformer(
        localizer, Affine(), (5, 7), *options, fused=fused, antialias=False
    ).to(device)
    apply_backend(transformer, backend)
    images = torch.rand(3, 2, 9, 8, dtype=torch.float64, device=device, requires_grad=True)
    theta = localizer(images).view(3, 2, 3) + torch.eye(2, 3, device=device)
    expected = F.grid_sample(images, F.affine_grid(theta, [3, 2, 5, 7], options[2]), *options)
    actual = transformer(images)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), [images, localizer.values]),
        torch.autograd.grad(expected.square().sum(), [images, localizer.values]),
    )


def test_a_transform_without_a_matrix_is_sampled_through_its_grid():
    class Mirror(Transform):
        def grid(self, size):
            return self.map_points(MatrixMap(torch.eye(2, 3)[None]).grid(size))

        def map_points(self, points):
            return points * torch.tensor([-1, 1])

    images = torch.rand(1, 1, 4, 4)
    transformer = SpatialTransformer(nn.Identity(), Affine(), (4, 4))
    torch.testing.assert_close(transformer.sample(images, Mirror()), images.flip(3))


@pytest.mark.parametrize("fused", [False, True])
def test_it_antialiases_unless_told_not_to(fused):
    stripes = (torch.arange(63.0) % 2).expand(1, 1, 63, 63)

    def moire(**options):
        parts = (constant(*[0.0] * 6), Affine(), (8, 8))
        transformer = SpatialTransformer(*parts, padding_mode="reflection", fused=fused, **options)
        return (transformer(stripes) - 0.5).abs().mean()

    assert moire() < 0.02 < 0.1 < min(moire(antialias=False), moire(mode="nearest"))


def test_it_learns_a_known_shift():
    ramp = torch.arange(24.0, dtype=torch.float64)
    blob = (-((ramp - 11.5) ** 2 + (ramp[:, None] - 11.5) ** 2) / 20).exp()[None, None]
    localizer = constant(*[0.0] * 6)
    transformer = SpatialTransformer(localizer, Affine(), (24, 24))
    moved = blob.roll((-2, 3), (2, 3))
    optimizer = torch.optim.Adam(transformer.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        F.mse_loss(transformer(moved), blob).backward()
        optimizer.step()
    shift_px = 12 * transformer.localize(moved).matrix[0, :, 2]
    assert shift_px.tolist() == pytest.approx([3, -2], abs=0.02)


@pytest.mark.parametrize("mode", ["linear", "trilinear", "cubic"])
def test_the_torch_backend_takes_every_spelling_of_a_mode(mode):
    model = nn.Sequential(GridSampler(mode))
    tensors = torch.rand(1, 1, 4, 4), torch.rand(1, 3, 3, 2)
    expected = model[0](*tensors)
    apply_backend(model, "torch")
    torch.testing.assert_close(model[0](*tensors), expected)


@pytest.mark.parametrize("mode", ["linear", "bicubic", "area", "nearest"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_torch_backend_resizes_at_every_rank(rank, mode):
    images = torch.rand(2, 3, *(9, 12, 10)[:rank], dtype=torch.float64)
    for target in ({"size": 4}, {"size": (5, 17, 3)[:rank]}, {"scale_factor": 0.5}):
        model = nn.Sequential(AntialiasResize(mode=mode, **target))
        expected = model(images)
        apply_backend(model, "torch")
        torch.testing.assert_close(model(images), expected)


def test_the_torch_backend_refuses_options_that_it_would_ignore():
    with pytest.raises(ValueError, match=r"backend=torch .*coordinates='pixel'"):
        apply_backend(nn.Sequential(GridSampler(coordinates="pixel")), "torch")


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match=r"localizer's output\) must be \(N, 6\), got \(2, 4\)"):
        SpatialTransformer(constant(0, 0, 0, 0), Affine(), (4, 4))(torch.rand(2, 1, 4, 4))
    with pytest.raises(TypeError, match=r"transform must be .* got 'affine'"):
        SpatialTransformer(nn.Identity(), "affine", (4, 4))
    with pytest.raises(ValueError, match=r"points must be \(2 or 1, ..., 2\), got \(5, 2\)"):
        Affine()(torch.zeros(2, 6)).map_points(torch.zeros(5, 2))
