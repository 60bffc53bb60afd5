"""Runs the CPU sampler on bare addresses, since the dispatcher takes longer than a tiny kernel.

A plan is a call that csrc/binding has checked. The guard of torch's compiler then tells, in one
step, whether other tensors have the same sizes, strides, dtypes and dispatch keys.
"""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import profiler

from stnkit._ops.library import cpu_library, kernel
from stnkit._ops.memory import Launcher, launch, launcher
from stnkit._ops.sample import sample_backward_into, sample_into
from stnkit._ops.sampling_options import Options

# A guard also tells apart `requires_grad`, autocast and inference mode.
_MOST_PLANS = 8
# A plan keeps Python's lock while it runs, and would gain next to nothing on more elements.
_MOST_POINTS, _LARGEST_GRADIENT = 1 << 15, 1 << 21

_plan_into = kernel("sample_plan_into")
_run_plan = cpu_library.stnkit_run_plan
_run_plan.restype = ctypes.c_bool
_addresses = struct.Struct("6P").pack  # `Addresses` in csrc/binding/plans.cpp
_Guard: Any = _C._dynamo.guards.TensorGuards


def sample_launcher(device: torch.device, options: Options, backward: bool = False) -> Launcher:
    """For calls with no index and no fill, whose results keep one form.

    It takes `(output, input, coordinates)` or, if `backward`,
    `(upstream, input, coordinates, grad_input, grad_coordinates)`.
    """
    # Deterministic mode asks for more scratch, and so has a launcher of its own.
    into = [launcher(sample_backward_into if backward else sample_into, device) for _ in range(2)]
    plans: list[tuple[Callable[..., bool], int, Tensor]] = []

    def dispatch(points: Tensor, input: Tensor, coordinates: Tensor, *gradients: Any) -> None:
        if backward:
            deterministic = _C._get_deterministic_algorithms()
            arguments = (points, input, coordinates, None, None, options, deterministic)
            into[deterministic](*gradients, *arguments)
        else:
            into[0](points, input, coordinates, None, None, options)

    def add_plan(tensors: tuple[Tensor, ...], *gradients: Tensor | None) -> None:
        largest = max((each.numel() for each in gradients if each is not None), default=0)
        if tensors[0].numel() > _MOST_POINTS or largest > _LARGEST_GRADIENT:
            return
        # The dispatcher hands the kernel a copy of a tensor that is lazily negated or zero.
        if any(tensor.is_neg() or tensor._is_zerotensor() for tensor in tensors):
            return
        plan = launch(_plan_into, tensors[0], *tensors, *gradients, options)
        assert plan is not None
        guard = _Guard(
            *tensors,
            dynamic_dims_sizes=[list(tensor.shape) for tensor in tensors],
            dynamic_dims_strides=[list(tensor.stride()) for tensor in tensors],
        )
        plans.append((guard.check, plan.data_ptr(), plan))

    def run(
        points: Tensor,
        input: Tensor,
        coordinates: Tensor,
        grad_input: Tensor | None = None,
        grad_coordinates: Tensor | None = None,
    ) -> None:
        for fits, plan, _ in plans:
            if fits(points, input, coordinates):
                if not profiler._is_profiler_enabled and _run_plan(
                    _addresses(
                        plan,
                        points.data_ptr(),
                        input.data_ptr(),
                        coordinates.data_ptr(),
                        0 if grad_input is None else grad_input.data_ptr(),
                        0 if grad_coordinates is None else grad_coordinates.data_ptr(),
                    )
                ):
                    return
                return dispatch(points, input, coordinates, grad_input, grad_coordinates)
        dispatch(points, input, coordinates, grad_input, grad_coordinates)
        if len(plans) < _MOST_PLANS:
            add_plan((points, input, coordinates), grad_input, grad_coordinates)

    return run if device.type == "cpu" else dispatch
