"""Runs the CPU sampler on bare addresses, since the dispatcher takes longer than a tiny kernel.

A plan is a call that csrc/binding has checked. It serves any tensors that pass the same guard.
"""

import ctypes
import struct
from typing import Any

from torch import _C, Tensor
from torch.autograd import profiler

from stnkit._ops.library import cpu_library, kernel
from stnkit._ops.memory import Launcher, launch, launcher
from stnkit._ops.sample import sample_backward_into, sample_into
from stnkit._ops.sampling_options import Options

# A plan keeps Python's lock while it runs, and would gain next to nothing on more elements.
_MOST_POINTS, _LARGEST_GRADIENT = 1 << 15, 1 << 21

_plan_into = kernel("sample_plan_into")
_run_plan = cpu_library.stnkit_run_plan
_run_plan.restype = ctypes.c_bool
_addresses = struct.Struct("6P").pack  # `Addresses` in csrc/binding/plans.cpp


def _suits_a_plan(points: Tensor, *others: Tensor | None) -> bool:
    present = [tensor for tensor in (points, *others) if tensor is not None]
    return (
        points.is_cpu
        and points.numel() <= _MOST_POINTS
        and all(gradient.numel() <= _LARGEST_GRADIENT for gradient in present[3:])
        # The dispatcher hands the kernel a copy of a tensor that is lazily negated or zero.
        and not any(tensor.is_neg() or tensor._is_zerotensor() for tensor in present)
    )


def sample_launcher(options: Options, points: Tensor, *others: Any) -> Launcher:
    """For calls with no index and no fill, on tensors like these.

    They are `(output, input, coordinates)` or, for backward,
    `(upstream, input, coordinates, grad_input, grad_coordinates)`.
    """
    backward = len(others) > 2
    # Deterministic mode asks for more scratch, and so has a launcher of its own.
    into = [
        launcher(sample_backward_into if backward else sample_into, points.device) for _ in range(2)
    ]

    def dispatch(points: Tensor, input: Tensor, coordinates: Tensor, *gradients: Any) -> None:
        if backward:
            deterministic = _C._get_deterministic_algorithms()
            arguments = (points, input, coordinates, None, None, options, deterministic)
            into[deterministic](*gradients, *arguments)
        else:
            into[0](points, input, coordinates, None, None, options)

    if not _suits_a_plan(points, *others):
        return dispatch
    plan = launch(_plan_into, points, points, *(*others, None, None)[:4], options)
    assert plan is not None

    def run(
        points: Tensor,
        input: Tensor,
        coordinates: Tensor,
        grad_input: Tensor | None = None,
        grad_coordinates: Tensor | None = None,
    ) -> None:
        if profiler._is_profiler_enabled or not _run_plan(
            _addresses(
                plan.data_ptr(),
                points.data_ptr(),
                input.data_ptr(),
                coordinates.data_ptr(),
                0 if grad_input is None else grad_input.data_ptr(),
                0 if grad_coordinates is None else grad_coordinates.data_ptr(),
            )
        ):
            dispatch(points, input, coordinates, grad_input, grad_coordinates)

    return run
