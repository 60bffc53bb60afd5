"""The drop-ins, and the reference itself, against torch and Pillow."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from stnkit import functional, reference

from .cases import SAMPLING_MODES
from .checks import assert_same, output_and_gradients

_TORCH_PADDINGS = ("zeros", "border", "reflection")
_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}

both_libraries = pytest.mark.parametrize("library", [functional, reference], ids=["ours", "oracle"])
both_alignments = pytest.mark.parametrize("align_corners", [False, True])


def assert_like_torch(ours, theirs, tensors, device):
    """torch runs on the CPU in float64, where its results are the agreed ones."""
    actual = output_and_gradients(ours, [tensor.to(device) for tensor in tensors])
    assert_same(actual, output_and_gradients(theirs, tensors), 1e-10)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


@both_libraries
@both_alignments
@pytest.mark.parametrize("padding", _TORCH_PADDINGS)
@pytest.mark.parametrize("mode", SAMPLING_MODES)
def test_grid_sample(mode, padding, align_corners, library, device):
    for size in [(5, 7), (4, 8), (5, 9), (1, 4), (1, 1), (3, 4, 5), (2, 1, 9)]:
        rank = len(size)
        if rank == 3 and mode == "bicubic":
            continue
        anywhere = 2 * randn(2, *[6] * rank, rank)
        # Eighths are exact, and fall on whole positions, ties, clamps and mirrors.
        for grid in (anywhere, (8 * anywhere).round() / 8):
            assert_like_torch(
                lambda *t: library.grid_sample(*t, mode, padding, align_corners),
                lambda *t: F.grid_sample(*t, mode, padding, align_corners),
                [randn(2, 3, *size), grid],
                device,
            )


@both_libraries
@both_alignments
@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize("size", [(5, 7), (1, 4), (1, 1), (3, 4, 5), (2, 1, 3)])
def test_affine_grid_and_warp(size, align_corners, library, device):
    rank, shape = len(size), (2, 3, *size)
    theta = randn(2, rank, rank + 1)
    assert_like_torch(
        lambda theta: library.affine_grid(theta, shape, align_corners),
        lambda theta: F.affine_grid(theta, shape, align_corners),
        [theta],
        device,
    )
    assert_like_torch(
        lambda image, theta: library.warp(image, theta, size, align_corners=align_corners),
        lambda image, theta: F.grid_sample(
            image, F.affine_grid(theta, shape, align_corners), align_corners=align_corners
        ),
        [randn(2, 3, *(6, 4, 5)[:rank]), theta],
        device,
    )


def _interpolations():
    for rank, mode in itertools.product((1, 2, 3), ("nearest", "nearest-exact", "area")):
        yield rank, {"mode": mode}
    for rank, align_corners in itertools.product((1, 2, 3), (None, True)):
        yield rank, {"mode": _LINEAR[rank], "align_corners": align_corners}
    for align_corners in (False, True):
        yield 2, {"mode": "bicubic", "align_corners": align_corners}
    for mode in ("bilinear", "bicubic", "lanczos"):
        yield 2, {"mode": mode, "antialias": True}


@pytest.mark.parametrize(("rank", "options"), list(_interpolations()), ids=str)
def test_interpolate(rank, options, device):
    if options["mode"] == "lanczos" and not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"):
        pytest.skip("this torch has no Lanczos filter")
    targets = [
        {"size": 4},
        {"size": (1, 30, 5)[:rank]},
        {"size": (13, 22, 3)[:rank]},
        {"scale_factor": 2},
        {"scale_factor": (0.37, 1.7, 2.3)[:rank]},
        {"scale_factor": 0.61, "recompute_scale_factor": True},
        {"scale_factor": 0.61, "recompute_scale_factor": False},
    ]
    for target in targets:
        arguments = {**target, **options}
        assert_like_torch(
            lambda image, arguments=arguments: functional.interpolate(image, **arguments),
            lambda image, arguments=arguments: F.interpolate(image, **arguments),
            [randn(2, 3, *(13, 11, 7)[:rank])],
            device,
        )


def test_defaults_and_none_for_align_corners(device):
    tensors = [randn(1, 2, 4, 5), randn(1, 2, 3)]

    def pipeline(library):
        def run(image, theta):
            grid = library.affine_grid(theta=theta, size=image.size(), align_corners=None)
            sampled = library.grid_sample(input=image, grid=grid, align_corners=None)
            return library.interpolate(input=sampled, size=7)

        return run

    with pytest.warns(UserWarning, match="align_corners"):
        assert_like_torch(pipeline(functional), pipeline(F), tensors, device)


def test_the_samples_of_torchs_own_tests(device):
    pytest.importorskip("expecttest")
    # This import freezes `torch.backends.cudnn`'s flags, which later tests and Lightning set.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    names = [f"nn.functional.{name}" for name in ("grid_sample", "interpolate", "affine_grid")]
    count = 0
    for info in (info for info in op_db if info.name in names):
        name = info.name.removeprefix("nn.functional.")
        for sample in info.sample_inputs("cpu", torch.float64):
            if sample.kwargs.get("mode") == "inter-area":
                continue  # torch has no gradient for it: see the next test
            tensors = [sample.input, *(a for a in sample.args if isinstance(a, torch.Tensor))]
            rest = sample.args[len(tensors) - 1 :]

            def call(library, name=name, rest=rest, options=sample.kwargs):
                return lambda *leaves: getattr(library, name)(*leaves, *rest, **options)

            assert_like_torch(call(functional), call(F), tensors, device)
            count += 1
    assert count > 150


@both_libraries
@pytest.mark.parametrize("size", [(7, 9), (1, 1), (20, 15), (39, 45), (80, 90), (53, 199)])
def test_inter_area_is_opencvs(size, library, device):
    cv2 = pytest.importorskip("cv2")
    image = randn(40, 45)
    expected = torch.from_numpy(cv2.resize(image.numpy(), size[::-1], interpolation=cv2.INTER_AREA))
    # OpenCV's weights are float32.
    assert_same(library.resize(image.to(device), size, "inter-area"), expected, 1e-6)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="needs torch's inter-area")
@pytest.mark.parametrize("factors", [(0.3, 0.77), (1.7, 2.0), (0.5, 1.0)])
def test_inter_area_follows_a_scale_factor_as_torchs_does(factors, device):
    image, options = randn(2, 3, 40, 45), {"scale_factor": factors, "mode": "inter-area"}
    ours = functional.interpolate(image.to(device), **options)
    assert_same(ours, F.interpolate(image, **options), 1e-6)


def test_inter_area_enlarges_by_a_whole_number_evenly(device):
    """torch and OpenCV round output 49 into the first pixel."""
    pair = torch.tensor([0.0, 1.0], device=device)
    assert functional.resize(pair, (98,), "inter-area").tolist() == [0] * 49 + [1] * 49


def test_inter_area_skips_no_pixel_when_one_axis_grows(device):
    rows = torch.arange(8.0, device=device).square().view(8, 1).expand(8, 2)
    means = functional.resize(rows, (2, 4), "inter-area")
    assert means.tolist() == [[3.5] * 4, [31.5] * 4]


@both_libraries
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(7, 9), (1, 1), (4, 1), (61, 20), (150, 200)])
def test_antialiased_resize_is_pillows(size, mode, library, device):
    pillow = pytest.importorskip("PIL.Image")
    image = torch.rand(61, 83)
    filter = getattr(pillow.Resampling, mode.upper())
    expected = np.array(pillow.fromarray(image.numpy()).resize(size[::-1], filter))
    actual = library.resize(image.to(device)[None, None], size, mode)
    assert_same(actual[0, 0], torch.from_numpy(expected), 1e-6)
