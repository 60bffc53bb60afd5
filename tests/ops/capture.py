"""Captures each operator in a CUDA graph with no warm-up: `python -m ops.capture`."""

import torch

from stnkit import functional

from .cases import Case
from .checks import assert_same, deterministic, output_and_gradients
from .tables import ANTIALIASED_BASICS, BASICS

_FILLED = {"padding_mode": "constant", "fill": (1.0, 2.0, 3.0)}

# Large enough for the paths that need scratch or more than one launch.
CASES = [
    case.but(shape=(2, channels, 45, 64), size=(70, 50), dtype=dtype, layout=layout)
    for channels, dtype, layout in (
        (3, torch.float32, "planar"),
        (16, torch.bfloat16, "channels_last"),
        (3, torch.float64, "planar"),
    )
    for case in BASICS + ANTIALIASED_BASICS
] + [Case("warp", (2, 3, 9, 9), (8, 8), _FILLED, index=(1, 1, 0), dtype=torch.float32)]


def assert_same_but_for_order(actual, expected):
    """Atomic sums may be made in another order."""
    for ours, theirs in zip(actual, expected, strict=True):
        scale = theirs.abs().max().double().clamp(min=1)
        assert_same(ours / scale, theirs / scale, 1e-5 + 2 * torch.finfo(ours.dtype).eps)


def _capture_and_replay(case):
    function, tensors = case.function(functional, "cuda"), list(case.tensors("cuda").values())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = output_and_gradients(function, tensors)
    for _ in range(2):
        for tensor in tensors:
            tensor.mul_(0.9)
        graph.replay()
        assert_same_but_for_order(captured, output_and_gradients(function, tensors))


def main():
    for repeatable in (False, True):
        for case in CASES:
            print(f"{case}, deterministic={repeatable}", flush=True)
            with deterministic(repeatable):
                _capture_and_replay(case)


if __name__ == "__main__":
    main()
