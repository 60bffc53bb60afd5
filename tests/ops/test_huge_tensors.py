"""Over 2^31 elements, as many planes and as one. Only the slices at the ends are checked."""

import fcntl
import gc

import pytest
import torch

from stnkit import functional, reference

from .cases import Case, resize_case
from .checks import assert_same, output_and_gradients
from .tables import over

pytestmark = pytest.mark.huge

_NEEDED_BYTES = 45 * 2**30
_BATCH = 2100  # of 16 x 256 x 256
_SIDE = 46400
_LINE = 2**31 + 1000


@pytest.fixture(autouse=True)
def _one_at_a_time(cuda, tmp_path_factory):
    """Parallel workers take turns, and hand the memory back."""
    with open(tmp_path_factory.getbasetemp().parent / "stnkit-huge.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if torch.cuda.mem_get_info()[0] < _NEEDED_BYTES:
            pytest.skip("needs 45 GiB of free GPU memory")
        yield
        gc.collect()
        torch.cuda.empty_cache()


def noise(device, *shape):
    return torch.empty(shape, dtype=torch.float16, device=device).normal_()


def assert_near(actual, exact, tolerance=2e-3):
    """On average, as float32 puts a few points on the other side of a pixel's centre."""
    assert actual.shape == exact.shape
    error = float((actual.double() - exact).abs().mean() / exact.abs().mean())
    assert error < tolerance


@pytest.mark.parametrize("channels_last", [False, True])
@over(
    [
        *(Case(op, (1, 16, 256, 256), (256, 256)) for op in ("warp", "grid_sample", "splat")),
        resize_case((1, 16, 256, 256), (260, 250)),
    ]
)
def test_many_planes(case, channels_last, cuda):
    def images(size):
        if channels_last:
            return noise(cuda, _BATCH, *size, 16).movedim(-1, 1)
        return noise(cuda, _BATCH, 16, *size)

    tensors, upstream = [images((256, 256))], images(case.size)
    theta = torch.eye(2, 3, device=cuda) + 0.1 * torch.randn(_BATCH, 2, 3, device=cuda)
    if case.op != "resize":
        tensors.append(theta if case.op == "warp" else functional.affine_grid(theta, case.size))

    def ends(tensor):
        return torch.stack([tensor[0], tensor[_BATCH // 2], tensor[-1]])

    actual = [ends(r) for r in output_and_gradients(case.function(functional), tensors, upstream)]
    exact = output_and_gradients(
        case.function(reference), [ends(tensor).double() for tensor in tensors], ends(upstream)
    )
    for ours, theirs, tolerance in zip(actual, exact, (2e-3, 2e-3, 5e-2), strict=False):
        assert_near(ours, theirs, tolerance)


@pytest.mark.parametrize("one_plane", [False, True])
def test_affine_grid(one_plane, cuda):
    batch, size = (1, (_SIDE, _SIDE // 2)) if one_plane else (8 * _BATCH, (256, 256))
    theta = torch.randn(batch, 2, 3, device=cuda)
    upstream = torch.zeros(batch, *size, 2, device=cuda)
    upstream[-1, -1, -1] = 1
    grid, gradient = output_and_gradients(
        lambda theta: functional.affine_grid(theta, size, True), [theta], upstream
    )
    assert_same(grid[-1, -1, -1], theta[-1].sum(-1), 1e-5)
    assert_same(gradient[-1], torch.ones(2, 3), 1e-5)
    assert not gradient[:-1].any()


def test_one_plane_turned_over(cuda):
    image, upstream = noise(cuda, 1, 1, _SIDE, _SIDE), noise(cuda, 1, 1, _SIDE, _SIDE)
    half_turn = -torch.eye(2, 3, device=cuda)[None]
    results = output_and_gradients(lambda x: functional.warp(x, half_turn), [image], upstream)
    for result, source in zip(results, (image, upstream), strict=True):
        assert_same(result[..., -8:, :], source[..., :8, :].flip(2, 3), 1e-3)
        assert_same(result[..., :8, :], source[..., -8:, :].flip(2, 3), 1e-3)


def test_one_plane_shifted(cuda):
    image = noise(cuda, 1, 1, _SIDE, _SIDE)
    flow = torch.tensor([1.0, 2.0], device=cuda).expand(1, _SIDE, _SIDE, 2)
    pulled = functional.grid_sample(image, flow, coordinates="displacement")[..., -10:-2, :-1]
    assert_same(pulled, image[..., -8:, 1:], 0)
    del pulled
    pushed = functional.splat(image, flow, (_SIDE, _SIDE), coordinates="displacement")
    assert_same(pushed[..., -8:, 1:], image[..., -10:-2, :-1], 1e-3)


@pytest.mark.parametrize("rank", [1, 2])
def test_far_corner_of_one_plane(rank, cuda):
    size = (_LINE,) if rank == 1 else (_SIDE, _SIDE)
    image, corner = noise(cuda, 1, 1, *size), (..., *[slice(-16, None)] * rank)
    near = torch.randint(20 * 8, (1, 500, rank), device=cuda).double() / 8
    far = (near + (size[0] - 16)).to(torch.float64 if rank == 1 else torch.float32)

    def sample(library):
        return lambda *tensors: library.grid_sample(*tensors, coordinates="pixel")

    output, to_image, to_grid = output_and_gradients(sample(functional), [image, far])
    exact = output_and_gradients(sample(reference), [image[corner].double(), near])
    for ours, theirs in zip((output, to_image[corner], to_grid), exact, strict=True):
        assert_near(ours, theirs)


def test_one_plane_resized(cuda):
    half = _SIDE // 2
    image, upstream = noise(cuda, 1, 1, _SIDE, _SIDE), noise(cuda, 1, 1, half, half)
    actual = output_and_gradients(lambda x: functional.resize(x, (half, half)), [image], upstream)
    exact = output_and_gradients(
        lambda x: reference.resize(x, (16, half)),
        [image[..., -32:, :].double()],
        upstream[..., -16:, :],
    )
    for ours, theirs in zip(actual, exact, strict=True):
        assert_near(ours[..., -8:, :], theirs[..., -8:, :])
