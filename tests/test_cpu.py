"""The CPU back end: its instruction sets, its threads, and the ways in which it shares out work."""

import multiprocessing

import pytest
import torch
from ops.cases import Case
from ops.checks import (
    assert_same,
    check_against_reference,
    output_and_gradients,
    run_python,
)
from ops.tables import over
from torch.utils.data import DataLoader

from stnkit import functional
from stnkit._ops import library

_CPU = torch.device("cpu")
_FLOAT = torch.float32
_CUBIC = {"mode": "bicubic", "padding_mode": "border"}

# One case for each way of sharing out the work, all large enough to wake several threads.
_SCHEDULES = [
    Case("warp", (1, 1, 150, 170), (140, 530), dtype=_FLOAT),
    Case("warp", (1, 3, 150, 170), (160, 130), _CUBIC, dtype=_FLOAT),
    Case("warp", (1, 1, 20, 30, 40), (25, 31, 33), dtype=torch.float16),
    Case("warp", (1, 35, 60, 70), (50, 61), dtype=_FLOAT),
    Case("warp", (7, 19, 30, 40), (33, 37), dtype=torch.float64),
    Case("warp", (900, 3, 5, 6), (3, 7), dtype=_FLOAT),
    Case("grid_sample", (1, 3, 150, 170), (160, 130), motion="flow", dtype=_FLOAT),
    Case("grid_sample", (1, 40, 50, 60), (70, 41), dtype=torch.bfloat16, layout="channels_last"),
    Case("grid_sample", (3, 24, 40, 50), (21, 33), index=(2, 0, 2, 2, 0, 2), dtype=_FLOAT),
    Case("grid_sample", (1, 5, 400, 500), (900, 4), motion="random", dtype=torch.float16),
    Case("grid_sample", (1, 1, 150, 170), (260, 230), motion="random", dtype=_FLOAT),
    Case("grid_sample", (2000, 1, 6, 5), (2, 3), motion="random", dtype=_FLOAT),
    Case("grid_sample", (700, 4, 5, 6), (6, 6), dtype=torch.float16, layout="channels_last"),
    Case("warp", (900, 5, 1, 1), (1, 1), dtype=_FLOAT),
    Case("warp", (900, 5, 3, 4), (1, 1), dtype=_FLOAT, layout="channels_last"),
    Case("affine_grid", (1, 1, 8, 8), (400, 410), motion="projective", dtype=_FLOAT),
    Case("resize", (1, 1, 900, 1100), (201, 333), {"mode": "bicubic"}, dtype=_FLOAT),
    Case("resize", (1, 3, 300, 400), (451, 333), dtype=torch.bfloat16, layout="channels_last"),
    Case("resize", (1, 1, 40, 50, 60), (77, 81, 90), dtype=_FLOAT),
    Case("resize", (1, 2, 200, 250), (433, 610), {"mode": "nearest"}, dtype=_FLOAT),
    # Blocks of channels that share their tables, on one image and on one for each thread.
    Case("warp", (1, 70, 70, 72), (66, 75), dtype=_FLOAT),
    Case("grid_sample", (6, 52, 66, 64), (32, 32), motion="flow", dtype=_FLOAT),
    Case("grid_sample", (1, 2, 150, 170), (260, 230), {"mode": "nearest"}, dtype=_FLOAT),
    # Sparse points, whose gradient is summed a vector of channels at a time.
    Case("warp", (1, 37, 90, 110), (21, 23), dtype=_FLOAT, layout="channels_last"),
    Case("warp", (2, 48, 12, 30, 30), (5, 6, 7), dtype=torch.bfloat16, layout="channels_last"),
    # Bands that leave out most of each row.
    Case("resize", (3, 43, 2100), (97,), {"antialias": False}, dtype=torch.float64),
    Case("resize", (2, 3, 130, 1500), (61, 70), {"antialias": False}, dtype=torch.float16),
    Case("resize", (2, 3, 130, 1500), (161, 170), {"mode": "nearest"}, dtype=_FLOAT),
]

_CHECK_A_SAMPLE = """
import torch
from ops.checks import check_against_reference
from ops.cpu_cases import PATHS
from ops.tables import EVERY_OPTION, TUNED
from stnkit._ops import library

for case in TUNED[::9] + EVERY_OPTION[::5] + PATHS:
    check_against_reference(case, torch.device("cpu"))
print(library.instruction_set)
"""

_CHECK_EVERY_HALF = """
import torch
from stnkit.functional import grid_sample

for dtype in (torch.float16, torch.bfloat16):
    every = torch.arange(-2**15, 2**15, dtype=torch.int16).view(dtype)
    # The pixels themselves, and then the ties and near ties between neighbours.
    for mode, fraction in [("nearest", 0.0), ("bilinear", 0.5), ("bilinear", 0.25)]:
        at = (torch.arange(2**16 - 1) + fraction).view(1, -1, 1)
        actual, exact = (
            grid_sample(image.view(1, 1, -1), at, mode, coordinates="pixel")
            for image in (every, every.float())
        )
        torch.testing.assert_close(actual, exact.to(dtype), rtol=0, atol=0, equal_nan=True)
"""

_CHECK_LABELS = """
import itertools, torch
from ops.layouts import arrange
from stnkit import functional, reference

torch.manual_seed(0)
dtypes = (torch.int8, torch.int16, torch.int32, torch.int64)
choices = (dtypes, (1, 2, 3, 5), ("planar", "channels_last"), (3, 37), (torch.float, torch.double))
for dtype, channels, layout, points, precision in itertools.product(*choices):
    limits = torch.iinfo(dtype)
    image = arrange(torch.randint(limits.min, limits.max, (2, channels, 5, 6), dtype=dtype), layout)
    grid = (torch.randint(-2, 8, (2, 1, points, 2)) + 0.25).to(precision)
    grid[1, 0, 1, 0] = torch.nan
    options = {"fill": torch.arange(channels, dtype=dtype) - 3, "coordinates": "pixel"}
    actual, expected = (
        library.grid_sample(image, grid, "nearest", ("constant", "zeros"), **options)
        for library in (functional, reference)
    )
    assert torch.equal(actual, expected), (dtype, channels, layout, points, precision)
"""

_CHECK_BYTE_ROUNDING = """
import torch
from stnkit.functional import grid_sample

# Ties between neighbours, and then fills beyond both ends of the range.
ramp = torch.arange(256, dtype=torch.uint8).view(1, 1, -1)
at = (torch.arange(255) + 0.5).view(1, -1, 1)
assert (grid_sample(ramp, at, coordinates="pixel").flatten() == at.flatten().round()).all()
for fill, byte in [(-3e9, 0), (-0.6, 0), (255.6, 255), (4e4, 255), (3e9, 255), (float("nan"), 0)]:
    outside = grid_sample(ramp, at + 999, padding_mode="constant", fill=fill, coordinates="pixel")
    assert (outside == byte).all(), (fill, outside)
"""


@pytest.fixture(autouse=True)
def _keeps_the_thread_count():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def instruction_set(request, monkeypatch):
    """Makes subprocesses load this set."""
    monkeypatch.delenv("STNKIT_CPU", raising=False)
    if request.param not in library._usable_instruction_sets():
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setenv("STNKIT_CPU", request.param)
    return request.param


def test_each_instruction_set_matches_the_reference(instruction_set):
    result = run_python("-c", _CHECK_A_SAMPLE)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == [instruction_set]


def test_each_instruction_set_rounds_narrow_types_as_torch_does(instruction_set):
    result = run_python("-c", _CHECK_EVERY_HALF + _CHECK_BYTE_ROUNDING)
    assert result.returncode == 0, result.stderr


def test_each_instruction_set_copies_labels_bit_for_bit(instruction_set):
    result = run_python("-c", _CHECK_LABELS)
    assert result.returncode == 0, result.stderr


@over(_SCHEDULES)
def test_several_threads_match_the_reference(case):
    torch.set_num_threads(3)
    check_against_reference(case, _CPU)


@over(_SCHEDULES)
def test_results_do_not_depend_on_the_thread_count(case):
    function, tensors = case.function(functional, _CPU), case.tensors(_CPU).values()
    results = []
    for threads in (1, 2, 3, 8):
        torch.set_num_threads(threads)
        results.append(output_and_gradients(function, tensors))
    for result in results[1:]:
        assert_same(result, results[0], 0)


def _augment(image):
    theta = torch.tensor([[0.9, 0.2, 0.0], [-0.2, 0.9, 0.1]])
    return functional.resize(functional.warp(image, theta), (100, 120))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_data_loader_workers():
    """The parent's thread pool is running by the time of the fork, and is gone in the child."""
    torch.set_num_threads(2)
    images = list(torch.rand(4, 3, 300, 400))
    expected = [_augment(image) for image in images]
    loader = DataLoader(
        images,
        batch_size=None,
        collate_fn=_augment,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert_same(list(loader), expected, 0)
