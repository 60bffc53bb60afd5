"""float32, half and uint8 take tuned paths that float64 never sees."""

import pytest
import torch

from stnkit import functional

from .checks import Oracle, assert_same, deterministic, output_and_gradients
from .tables import TUNED, over

_DIFFERENTIABLE = [case for case in TUNED if case.dtype.is_floating_point]


@over(TUNED, sanitize_every=19)
def test_matches_reference(case, device):
    oracle = Oracle(case)
    assert oracle.clear.double().mean() > 0.3, "too few points are left to test"
    oracle.check(device)
    names = tuple(oracle.gradients)
    for wanted in dict.fromkeys([names, *((name,) for name in names if name != "fill")]):
        oracle.check(device, wanted)
        with deterministic():
            oracle.check(device, wanted)


@over(_DIFFERENTIABLE[::7])
def test_repeats_bitwise(case, device):
    """In deterministic mode; resize always."""
    function, tensors = case.function(functional, device), case.tensors(device).values()
    torch.set_num_threads(3)
    with deterministic(case.op != "resize"):
        first, *others = [output_and_gradients(function, tensors) for _ in range(3)]
    for other in others:
        assert_same(other, first, 0)


@pytest.mark.parametrize("threads", [2, 5])
@over(_DIFFERENTIABLE[3::40])
def test_one_large_image_on_several_threads(case, threads):
    torch.set_num_threads(threads)
    growth = {1: 8, 2: 3, 3: 2}[case.rank] if len(case.size) == case.rank else 1
    size = tuple(growth * length for length in case.size)
    single = case.but(shape=(1, min(case.shape[1], 3), *case.shape[2:]), index=None, maps=None)
    oracle = Oracle(single.but(size=size))
    oracle.check(torch.device("cpu"), tuple(oracle.gradients))
