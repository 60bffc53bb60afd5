"""Most of the tuned CUDA kernels are chosen only when a call is large enough."""

import math

import pytest
import torch

from stnkit import functional, reference

from .cases import Case, resize_case
from .checks import Oracle, assert_rounded_once, output_and_gradients
from .layouts import arrange
from .tables import TUNED, over

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

_POOLED = Case("warp", (3, 3, 120, 132), (150, 141), dtype=torch.float32)
_FILED = Case("grid_sample", (4, 32, 130, 120), (131, 128), motion="flow", dtype=torch.float32)
_WALKED = Case("warp", (9, 3, 190, 213), (201, 197), dtype=torch.float32)
_LISTED = Case("grid_sample", (9, 64, 31, 37), (1100, 1), motion="random", dtype=torch.float32)
_SPARSE = Case("warp", (4, 5, 600, 520), (37, 41), dtype=torch.bfloat16)
_VECTORS = _FILED.but(shape=(3, 40, 64, 60), size=(96, 112), layout="channels_last")
_FLAT = _FILED.but(shape=(3, 11, 90, 77), size=(83, 79), layout="channels_last")
_CASES = [
    _POOLED,
    _POOLED.but(shape=(3, 3, 120, 131), op="grid_sample", motion="flow"),
    _POOLED.but(shape=(9, 1, 120, 132), dtype=torch.bfloat16).with_options(padding_mode="border"),
    _POOLED.but(shape=(2, 8, 120, 132)).with_options(mode="bicubic", padding_mode="reflection"),
    _POOLED.but(shape=(2, 7, 120, 132), motion="projective"),
    _POOLED.but(layout="channels_last").with_options(padding_mode="cutoff"),
    _POOLED.but(shape=(3, 3, 400, 420), op="grid_sample", motion="random"),
    _POOLED.but(motion="zoom_in", index=(2, 0, 0, 2)),
    _POOLED.but(motion="collapsed").with_options(mode="bicubic"),
    _POOLED.but(shape=(2, 4, 300, 332)),
    _POOLED.but(shape=(2, 3, 20, 24, 28), size=(21, 30, 26)),
    _POOLED.but(shape=(1, 2, 20, 24, 27), size=(21, 20, 26)).with_options(mode="bicubic"),
    _POOLED.but(shape=(8, 5, 900), size=(7001,)),
    _FILED,
    _FILED.but(layout="channels_last", dtype=torch.float16).with_options(padding_mode="circular"),
    _FILED.but(layout="channels_last", op="warp", motion="collapsed"),
    _FILED.but(op="warp", motion="affine", index=(3, 1, 1, 0)).with_options(padding_mode="border"),
    _FILED.but(size=(4200, 4), motion="random"),
    _FILED.but(shape=(1, 37, 130, 120)).with_options(mode="bicubic", padding_mode="reflection"),
    _FILED.but(shape=(2, 96, 130, 120), motion="zoom_out").with_options(padding_mode="border"),
    _FILED.but(shape=(2, 64, 130, 120), layout="channels_last", upstream_layout="planar"),
    _FILED.but(shape=(1, 48, 30, 28, 26), size=(27, 29, 31)),
    _LISTED,
    _LISTED.but(shape=(40, 30, 32, 36), size=(700, 3), dtype=torch.bfloat16),
    _LISTED.but(shape=(3, 70, 32, 36), index=(2, 0, 0, 1, 2)).with_options(padding_mode="border"),
    _SPARSE,
    _SPARSE.but(shape=(2, 16, 500, 400), op="grid_sample", layout="channels_last"),
    _SPARSE.but(dtype=torch.float16, motion="zoom_in").with_options(mode="bicubic"),
    _POOLED.but(motion="zoom_out").with_options(padding_mode="circular"),
    _POOLED.but(shape=(4, 41, 20, 24), layout="channels_last"),
    _WALKED,
    _WALKED.but(shape=(2, 16, 150, 160)).with_options(padding_mode="border", align_corners=True),
    _WALKED.but(shape=(14, 2, 300, 280)).with_options(padding_mode=("zeros", "border")),
    _WALKED.with_options(mode="bicubic"),
    _WALKED.but(shape=(7, 4, 190, 213)).with_options(mode="bicubic", padding_mode="reflection"),
    *(_WALKED.but(motion=motion) for motion in ("inside", "zoom_in", "zoom_out", "squashed")),
    _WALKED.but(shape=(5, 8, 160, 172), size=(164, 168)),
    _WALKED.but(shape=(27, 1, 400, 380)),
    _WALKED.but(shape=(9, 3, 100, 104)).with_options(align_corners=True),
    _WALKED.but(shape=(9, 3, 80, 400)),
    _VECTORS,
    _VECTORS.but(op="warp", motion="projective", dtype=torch.bfloat16),
    _VECTORS.but(shape=(3, 72, 64, 60), dtype=torch.float16).with_options(padding_mode="border"),
    _VECTORS.but(shape=(3, 16, 20, 22, 24), size=(24, 32, 32), index=(2, 0, 2)),
    _FLAT,
    _FLAT.but(shape=(3, 4, 90, 77)).with_options(padding_mode="cutoff"),
    _FLAT.but(shape=(3, 5, 20, 17, 19), size=(21, 19, 23), dtype=torch.float64),
    _FLAT.but(dtype=torch.bfloat16, index=(1, 1, 0)).with_options(mode="nearest"),
    _FLAT.but(shape=(3, 5, 90, 77), size=(160, 171), layout="planar"),
]


def _exact_results(case, tensors, upstream):
    doubles = [tensor.double() for tensor in tensors]
    results = output_and_gradients(case.function(reference, "cuda"), doubles, upstream)
    return [result.cpu() for result in results]


def _image_gradients(case, tensors, upstream):
    ours = output_and_gradients(case.function(functional, "cuda"), tensors, upstream)[1]
    return ours.cpu(), _exact_results(case, tensors, upstream)[1]


def _dilated(mask):
    pool = (torch.max_pool1d, torch.max_pool2d, torch.max_pool3d)[mask.dim() - 3]
    return pool(mask.float(), 3, 1, 1).bool()


_STACKED = [
    Case(op, (1031, channels, *image), size, {"mode": mode}, dtype=torch.float32, layout=layout)
    for op in ("warp", "grid_sample")
    for channels, image, size, mode, layout in (
        (3, (5,), (1,), "bilinear", "channels_last"),
        (1, (9,), (13,), "nearest", "planar"),
        (4, (8,), (17,), "bilinear", "planar"),
        (7, (10, 8), (4, 3), "bicubic", "planar"),
        (4, (4, 5, 6), (2, 2, 3), "bilinear", "channels_last"),
    )
]


@over([*_CASES, *_STACKED, _STACKED[3].but(motion="projective")])
def test_matches_reference_on_cuda(case):
    oracle = Oracle(case)
    names = tuple(oracle.gradients)
    for wanted in (names, *((name,) for name in names)):
        oracle.check(torch.device("cuda"), wanted)


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e12])
@over([case for case in _CASES if case.dtype == torch.float32])
def test_an_outlier_spoils_only_its_own_taps_on_cuda(case, value):
    tensors = list(case.tensors("cuda").values())
    upstream = 1e-12 * case.noise("upstream", (case.batch, case.shape[1], *case.size), case.dtype)
    outlier = torch.zeros_like(upstream)
    outlier[(0, -1, *(length // 2 for length in case.size))] = 1
    reached = _exact_results(case, tensors, outlier)[1] != 0
    exact = _exact_results(case, tensors, upstream)[1]
    ours, _ = _image_gradients(case, tensors, torch.where(outlier > 0, value, upstream))
    assert not (ours[reached].abs() < 1e-6).any()
    # Where a position rounds across a pixel's centre, the outlier reaches one pixel further.
    clear = ~_dilated(reached)
    assert_rounded_once(ours[clear], exact[clear], _noise(case))


@over([case for case in _CASES if case.op == "grid_sample"], sanitize_every=1)
def test_wild_coordinates_on_cuda(case):
    image, grid = case.tensors("cuda").values()
    wild = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30], device="cuda")
    if case.options.get("padding_mode") in ("reflection", "circular"):
        wild = wild[:3]  # float32 cannot say where a huge coordinate wraps to
    places = grid.view(-1)[::97]
    places.copy_(wild[torch.arange(len(places)) % len(wild)])
    upstream = case.noise("upstream", (case.batch, case.shape[1], *case.size), case.dtype)
    assert_rounded_once(*_image_gradients(case, [image, grid], upstream), _noise(case))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
@over([_WALKED.but(shape=(11, 3, 201, 197))], sanitize_every=1)
def test_points_on_cell_edges_count_once_on_cuda(case, mode, padding_mode):
    """The general kernels place these points alike, so not even the slopes' jumps may differ."""
    image = case.tensors("cuda")["image"]
    theta = torch.eye(2, 3, device="cuda").repeat(len(image), 1, 1)
    theta[1] *= -1
    theta[2] *= 0.5
    theta[3] *= 2
    theta[4, :, 2] = torch.tensor([6 / 197, -10 / 201])
    theta[5, :, :2] = torch.tensor([[0, 201 / 197], [-197 / 201, 0]])
    theta[6, 0, 2], theta[7, 1, 1], theta[8, 0, 1] = 1e30, math.nan, 1e-30
    theta[9, 0, 2], theta[10, 0, 2] = 600, -9000
    function = case.with_options(mode=mode, padding_mode=padding_mode).function(functional, "cuda")
    walked = output_and_gradients(function, [image, theta])
    general = output_and_gradients(function, [arrange(image, "channels_last"), theta])
    for ours, other in zip(walked, general, strict=True):
        for item in range(len(image)):
            assert_rounded_once(ours[item], other[item].cpu().double(), _noise(case))


@over([_POOLED, _WALKED, _CASES[3], _CASES[5], _CASES[10], _CASES[15]], sanitize_every=1)
def test_gradient_is_the_transpose_on_cuda(case):
    image, theta = case.tensors("cuda").values()
    upstream = case.noise("upstream", (case.batch, case.shape[1], *case.size), case.dtype).cuda()
    function = case.function(functional, "cuda")
    output, gradient, _ = output_and_gradients(function, [image, theta], upstream)
    terms = output.double() * upstream
    assert (terms.sum() - (gradient.double() * image).sum()).abs() < 1e-6 * terms.abs().sum()


_RESIZES = [
    *(case for case in TUNED if case.op == "resize"),
    # Pixels that lie exactly on the ends of windows.
    resize_case((2, 3, 61, 62), (47, 54)).but(dtype=torch.float32),
    # A ratio just short of one puts a third output in one transposed band of each axis.
    resize_case((2, 3, 61, 62), scale_factor=(1 + 4e-10,) * 2).but(dtype=torch.float32),
    # The middle output lies on a pixel, and so has a weight of exactly zero in its band.
    resize_case((2, 2, 45, 59), (17, 50), mode="lanczos", antialias=False).but(dtype=torch.float32),
]


@over(_RESIZES, sanitize_every=23)
def test_resize_of_a_long_batch_on_cuda(case):
    oracle, function = Oracle(case), case.function(functional, "cuda")
    image = case.tensors("cuda")["image"]
    smaller, larger = sorted([image.numel(), oracle.output.numel()])
    copies = min(2**18 // smaller, 2**24 // larger) + 1

    def results(image, copies):
        """Of the last copy."""
        batch = arrange(torch.cat([image] * copies), case.layout)
        if not oracle.gradients:
            return [function(batch)[-len(image) :]]
        upstream = arrange(torch.cat([oracle.upstream.cuda()] * copies), case.layout)
        return [whole[-len(image) :] for whole in output_and_gradients(function, [batch], upstream)]

    exact = [oracle.output, *oracle.gradients.values()]
    for ours, expected in zip(results(image, copies), exact, strict=True):
        assert_rounded_once(ours, expected, oracle.noise)
    if oracle.gradients:
        image = image.clone()
        for tensor in (image, oracle.upstream):
            tensor[(..., *(length // 2 for length in tensor.shape[2:]))] = math.nan
        for long, short in zip(results(image, copies), results(image, 1), strict=True):
            assert torch.equal(long.isnan(), short.isnan())


def _noise(case):
    """float32 sums, and positions that are good to a few units in their last place."""
    return torch.finfo(torch.float32).eps * (30 + 4 * max(case.shape[2:]))
