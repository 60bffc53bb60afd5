"""Whether a contender computes the workload at all. Fine accuracy is `kernel_accuracy.py`'s job."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from stnkit import reference

from . import peer_torch
from .data import Data
from .ours import operator_of
from .trial import Results, Unsupported, differentiate
from .workload import Workload

# Peers quantise positions or use another cubic. A wrong convention costs 0.5 or more on noise.
_PEER_TOLERANCE = 0.15


def expected_results(workload: Workload, data: Data, pass_name: str) -> Results:
    """In float32 or better: from torch where it means the same, as the reference is slow."""
    precise = torch.promote_types(workload.torch_dtype, torch.float32)
    data = data._replace(image=data.image.to(precise), upstream=data.upstream.to(precise))
    # torch's own paths disagree about the ties of a nearest resize.
    ties = workload.op == "resize" and workload.mode.startswith("nearest")
    results: Results = {}
    if not (ties or peer_torch.differs_by_design(workload)):
        with suppress(Unsupported, RuntimeError):
            results = peer_torch.eager_trial(workload, data, pass_name).run()
    if not results:
        results = differentiate(operator_of(reference, workload, data), data, pass_name).run()
    if workload.dtype == "uint8" and workload.op != "grid":
        results["output"] = results["output"].round().clamp(0, 255)
    return {key: value.detach() for key, value in results.items()}


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    """Of mean magnitudes, so that the few points that round across a pixel's edge count little."""
    if actual.shape != expected.shape:
        return math.inf
    difference = (actual.detach() - expected).abs_().mean()
    return float(difference / expected.abs().mean().clamp(min=1e-30))


def _tolerance(workload: Workload, key: str) -> float:
    position_error_px = 1e-6 * max(workload.input[2:] + workload.output) * max(workload.zoom, 1)
    if key.startswith("coordinates"):
        # These gradients jump at pixel edges, and theta's is a sum of noise that mostly cancels.
        return 0.02 + 3 * math.sqrt(position_error_px)
    rounding = 4e-3 if workload.dtype == "uint8" else torch.finfo(workload.torch_dtype).eps
    jumps = workload.mode == "nearest" or workload.padding == "cutoff" or key.endswith("second")
    return (5e-3 if jumps else 1e-4) + 2 * position_error_px + rounding


def compare(
    workload: Workload, results: Results, expected: Results, is_peer: bool
) -> tuple[float, list[str]]:
    """The largest relative error, and the results whose error is too large."""
    errors = {key: _relative_error(value, expected[key]) for key, value in results.items()}
    slack = _PEER_TOLERANCE if is_peer else 0.0
    wrong = [
        f"{key} is off by {error:.2g}"
        for key, error in errors.items()
        if not error <= _tolerance(workload, key) + slack
    ]
    return max(errors.values()), wrong
