"""What is particular to each family of transforms."""

import math

import numpy as np
import pytest
import torch
from scipy.interpolate import NdBSpline, RBFInterpolator
from scipy.spatial.transform import Rotation

import stnkit
from stnkit.functional import grid_sample, warp
from stnkit.nn import MatrixMap, follow_boxes, follow_points
from tests.nn.families import Constant, centres, make, noise


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("size", "spacing"), [((6, 17), None), ((6, 17), (2.0, 0.5)), ((4, 9, 6), (3.0, 0.7, 1.0))]
)
@pytest.mark.parametrize("family", [stnkit.Rigid, stnkit.Similarity])
def test_rotations_keep_lengths_on_oblong_images(family, size, spacing, align_corners):
    rank = len(size)
    family = family(rank, spacing=spacing)
    parameters = noise(1, family.num_parameters)
    transformer = stnkit.SpatialTransformer(
        Constant(parameters), family, size, align_corners=align_corners
    )
    transform = transformer.localize(torch.zeros(1, 1, *size))
    points = noise(1, 5, rank)
    moved = follow_points(transform, points, size, size)
    steps = torch.tensor((spacing or (1.0,) * rank)[::-1], dtype=torch.float64)
    scale = parameters[0, -rank - 1].exp() if isinstance(family, stnkit.Similarity) else 1
    torch.testing.assert_close(
        torch.pdist(moved[0] * steps) * scale, torch.pdist(points[0] * steps)
    )


def test_the_rotation_vector_is_scipys():
    vectors = noise(4, 3) * torch.tensor([[1e-9], [1e-3], [1], [3]])
    matrix = stnkit.Rigid(3)(torch.cat([vectors, torch.zeros(4, 3)], 1)).matrix
    np.testing.assert_allclose(
        matrix[..., :3], Rotation.from_rotvec(vectors).as_matrix(), atol=1e-12
    )


def test_each_bound_limits_its_own_parameter():
    family = stnkit.Similarity(max_degrees=30, min_scale=0.25, max_scale=1.5)
    matrix = family(torch.tensor([[50.0, 50, 50, 0], [-50, -50, -50, 0]])).matrix
    degrees = torch.atan2(matrix[:, 1, 0], matrix[:, 0, 0]).rad2deg()
    assert degrees.tolist() == pytest.approx([30, -30])
    assert matrix[:, :, 0].norm(dim=1).tolist() == pytest.approx([1.5, 0.25])
    assert matrix[:, 0, 2].tolist() == [50, -50]


def test_a_bounded_homography_keeps_its_horizon_outside():
    parameters = 3 * noise(50, 8)
    assert stnkit.Projective()(parameters).grid((8, 8)).isinf().any()
    assert stnkit.Projective(max_perspective=0.5)(parameters).grid((8, 8)).isfinite().all()


def test_points_beyond_the_horizon_are_infinitely_far():
    transform = stnkit.Projective()(torch.tensor([[0.0, 0, 0, 0, 0, 0, 1, 0]]))
    points = transform.map_points(torch.tensor([[[1.0, 1.0], [-2.0, 1.0]]]))
    assert points.tolist() == [[[0.5, 0.5], [math.inf, math.inf]]]


@pytest.mark.parametrize(
    ("rank", "kernel"), [(1, "cubic"), (2, "thin_plate_spline"), (3, "linear")]
)
def test_the_thin_plate_spline_is_scipys(rank, kernel):
    control, offsets, points = (0.5 * noise(9, rank, seed=seed) for seed in range(3))
    transform = stnkit.ThinPlateSpline(control.tolist(), rank)(offsets[None])
    expected = RBFInterpolator(control, control + offsets, kernel=kernel, degree=1)(points)
    np.testing.assert_allclose(transform.map_points(points[None])[0], expected, atol=1e-7)
    torch.testing.assert_close(transform.map_points(control[None])[0], control + offsets)


def test_the_text_layout_runs_along_the_top_and_bottom_edges():
    points = stnkit.ThinPlateSpline((2, 3), margin=0.25).control_points
    assert points.tolist() == [[x, y] for y in (-0.75, 0.75) for x in (-0.75, 0, 0.75)]


def test_the_b_spline_is_scipys():
    lattice, points = noise(1, 2, 5, 7), noise(1, 20, 2).tanh()
    knots = tuple((np.arange(count + 4) - 3) * 2 / (count - 3) - 1 for count in (5, 7))
    expected = NdBSpline(knots, lattice[0].movedim(0, -1).numpy(), 3)(points[0].flip(1))
    moved = stnkit.BSpline((5, 7))(lattice).map_points(points) - points
    np.testing.assert_allclose(moved[0], expected, atol=1e-12)


def test_the_flow_of_a_linear_velocity_is_its_exponential():
    generator = torch.tensor([[-0.2, 0.3], [-0.3, -0.1]], dtype=torch.float64)
    velocity = (centres((16, 24)) @ generator.T).movedim(-1, 1)
    points = 0.5 * noise(1, 9, 2).tanh()
    moved = stnkit.Diffeomorphic((16, 24), steps=12)(velocity).map_points(points)
    torch.testing.assert_close(moved, points @ generator.matrix_exp().T, rtol=0, atol=2e-5)


def test_a_flow_does_not_fold_where_the_same_displacement_does():
    field = 0.3 * noise(8, 2, 4, 4)
    assert stnkit.Dense(4)(field).determinants((32, 32)).min() < 0
    assert stnkit.Diffeomorphic(4, upsample=8)(field).determinants((32, 32)).min() > 0


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_determinants_are_the_matrixs(rank):
    matrix = noise(4, rank, rank + 1)
    found = MatrixMap(matrix).determinants((3, 4, 5)[:rank]).flatten(1)
    torch.testing.assert_close(found, matrix[..., :rank].det()[:, None].expand_as(found))


def test_log_polar_turns_a_rotation_into_a_shift():
    image = noise(1, 1, 12, 12)
    grid = stnkit.LogPolar()(torch.zeros(1, 2).double()).grid((16, 8))
    turned = grid_sample(image.rot90(1, (2, 3)), grid)
    torch.testing.assert_close(turned, grid_sample(image, grid).roll(-4, 2))


@pytest.mark.parametrize("size", [(6, 8), (4, 12, 6)])
def test_log_polar_rings_are_round_in_lengths(size):
    rank = len(size)
    family = stnkit.LogPolar(rank, min_radius=0.25, spacing=(2, 1, 1)[:rank])
    half = torch.tensor(size[::-1]) * torch.tensor((2, 1, 1)[:rank][::-1]) / 2
    origin = 0.2 * noise(1, rank)
    radii = ((family(origin, True, [n + 1 for n in size]).grid([3] * rank) - origin) * half).norm(
        dim=-1
    )
    torch.testing.assert_close(
        radii,
        (half.norm() * torch.tensor([0.25, 0.5, 1])).double().expand_as(radii),
        rtol=1e-6,
        atol=0,
    )


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("name", ["projective", "thin_plate", "diffeomorphic"])
def test_a_landmark_follows_the_image(name, align_corners):
    family, size, output_size = make(name, 2), (40, 60), (90, 70)
    transform = family(0.1 * noise(2, family.num_parameters), align_corners, size)
    rows, columns = torch.meshgrid(torch.arange(40.0), torch.arange(60.0), indexing="ij")
    positions = torch.stack([columns, rows]).double()[None]
    warped = grid_sample(positions, transform.grid(output_size), align_corners=align_corners)
    landmarks = torch.tensor([[[25, 12], [38, 27]]])
    landed = follow_points(transform, landmarks, size, output_size)
    seen = grid_sample(warped, landed, coordinates="pixel").mT
    torch.testing.assert_close(seen, landmarks.double().expand(2, 2, 2), rtol=0, atol=0.02)


def test_a_box_follows_the_image():
    mask = torch.zeros(1, 1, 20, 40)
    mask[..., 8:12, 10:22] = 1
    transform = stnkit.Similarity()(
        torch.tensor([[math.pi / 2, -math.log(2), 0, 0]]), False, (20, 40)
    )
    box = follow_boxes(transform, torch.tensor([[10, 8, 22, 12]]), (20, 40), (20, 40))
    assert box[0].tolist() == pytest.approx([16, 6, 24, 30], abs=1e-4)
    rows, columns = warp(mask, transform.matrix, mode="nearest")[0, 0].nonzero().T
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == (16, 6, 24, 20)


def test_the_solved_inverse_has_gradients_and_marks_what_it_cannot_reach():
    family, points = make("thin_plate", 2), 0.3 * noise(1, 2, 2)
    parameters = (0.05 * noise(1, family.num_parameters)).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda values, at: family(values).inverse().map_points(at),
        (parameters, points.requires_grad_()),
        fast_mode=True,
    )
    collapsed = family(-family.control_points[None])
    assert collapsed.inverse().map_points(points).isnan().all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: stnkit.Rigid(1), "rank must be one of 2, 3, got 1"),
        (lambda: stnkit.Rigid(spacing=[1, 2, 3]), "spacing must be a list of 2"),
        (lambda: stnkit.Rigid(spacing=[1, 0]), "each of spacing must be above 0"),
        (lambda: stnkit.Affine(max_shift=-1), "max_shift must be a number"),
        (lambda: stnkit.Attention(min_scale=1.5), "min_scale must be below 1"),
        (lambda: stnkit.ThinPlateSpline([[0, 0], [1, 1], [2, 2]]), "must not all lie in a line"),
        (lambda: stnkit.ThinPlateSpline([[0, 0], [0, 0], [1, 0], [0, 1]]), "must be distinct"),
        (lambda: stnkit.ThinPlateSpline([[0, 0, 0]]), r"must be finite and \(K, 2\)"),
        (lambda: stnkit.ThinPlateSpline("grid"), "must be counts or positions"),
        (lambda: stnkit.ThinPlateSpline(1000), "at most 2048"),
        (lambda: stnkit.BSpline(3), "control_points must be at least 4"),
        (lambda: stnkit.Dense((4, 4), 3), "size must have 3 spatial lengths"),
        (lambda: stnkit.LogPolar(min_radius=2), "min_radius must be below max_radius"),
        (lambda: stnkit.Dense(4)(torch.zeros(1, 4, 4, 2)), r"must be \(N, 32\)"),
        (lambda: MatrixMap(noise(1, 2, 3)) @ MatrixMap(noise(1, 3, 4)), "the same rank"),
        (lambda: MatrixMap(noise(1, 2, 3)) @ MatrixMap(noise(1, 2, 3), True), "align_corners"),
    ],
)
def test_wrong_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
