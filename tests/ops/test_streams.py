"""Streams, graphs and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stnkit import functional

from .capture import CASES, assert_same_but_for_order
from .checks import deterministic, output_and_gradients, run_python
from .tables import over


def test_graph_capture_from_the_first_call(cuda):
    result = run_python("-m", "ops.capture")
    assert result.returncode == 0, f"{result.stdout[-200:]}\n{result.stderr[-3000:]}"


@over(CASES)
def test_side_stream(case, cuda):
    function, ready = case.function(functional, cuda), list(case.tensors(cuda).values())
    expected = output_and_gradients(function, ready)
    late = [torch.zeros_like(tensor) for tensor in ready]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # Work sent to any other stream would overtake these copies, and read zeros.
        torch.cuda._sleep(30_000_000)
        for target, source in zip(late, ready, strict=True):
            target.copy_(source)
        actual = output_and_gradients(function, late)
    torch.cuda.synchronize()
    assert_same_but_for_order(actual, expected)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("repeatable", [False, True])
@over(CASES)
def test_no_host_synchronisation(case, repeatable, cuda):
    """Of torch's operators on the way; one in a kernel's launcher would break graph capture."""
    function, tensors = case.function(functional, cuda), case.tensors(cuda).values()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with deterministic(repeatable):
            output_and_gradients(function, tensors)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@over(CASES[:5])
def test_device_that_is_not_the_current_one(case, cuda):
    results = [
        output_and_gradients(case.function(functional), case.tensors(f"cuda:{number}").values())
        for number in (0, 1)
    ]
    assert results[1][0].device.index == 1 and torch.cuda.current_device() == 0
    assert_same_but_for_order([result.to(cuda) for result in results[1]], results[0])


def test_python_threads(device):
    def run(case):
        return output_and_gradients(
            case.function(functional, device), case.tensors(device).values()
        )

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, CASES))
    for case, actual in zip(CASES, together, strict=True):
        assert_same_but_for_order(actual, run(case))
