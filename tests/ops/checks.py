"""Comparisons with the float64 reference, and small tools that several test files share."""

import math
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

import stnkit
from stnkit import functional, reference
from stnkit.reference import footprints

from .layouts import arrange, is_channels_last


def _filled_on(device):
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


@contextmanager
def deterministic(enabled=True):
    """Also lets this mode fill stnkit's fresh tensors with NaN, exposing any left unwritten."""
    filled = {f"_empty_strided_{device}": _filled_on(device) for device in ("cpu", "cuda")}
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error" if enabled else "default")
    try:
        with (
            mock.patch("stnkit._ops.memory._compiler", SimpleNamespace(**filled))
            if enabled
            else nullcontext(),
            mock.patch("stnkit.functional._shortcuts._known", {}),
        ):
            yield
    finally:
        torch.set_deterministic_debug_mode(before)


def run_python(*arguments, timeout=300):
    """A fresh interpreter that imports the same stnkit, and this folder as `ops`."""
    roots = [Path(stnkit.__file__).parents[1], Path(__file__).parents[1]]
    path = os.pathsep.join([*map(str, roots), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def leaves(tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


def output_and_gradients(function, tensors, upstream=None):
    """With no `upstream`, one that depends only on the output's shape."""
    tensors = leaves(tensors)
    output = function(*tensors)
    if upstream is None:
        # Exact in every dtype and on every device.
        count = torch.arange(output.numel(), device=output.device).view(output.shape)
        upstream = (count * 97 % 251 - 120) / 128
    gradients = torch.autograd.grad(output, tensors, upstream.to(output))
    return [output.detach(), *gradients]


def assert_same(actual, expected, tolerance=1e-11):
    """For tensors or nests of them, on any devices. NaN must meet NaN."""
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_device=False
    )


def assert_values(actual, values, tolerance=0.0):
    expected = torch.tensor(values, dtype=actual.dtype)
    assert_same(actual.detach().flatten(), expected.flatten(), tolerance)


def assert_rounded_once(actual, exact, noise, what="result", least_scale=0.0):
    """`actual` is `exact`, disturbed by `noise` times the largest value, and then rounded once."""
    scale = max(float(exact.nan_to_num(0, 0, 0).abs().max()) if exact.numel() else 0, least_scale)
    if actual.dtype == torch.uint8:
        exact, rtol, atol = exact.clamp(0, 255), 0.0, 0.5
    else:
        limits = torch.finfo(actual.dtype)
        rtol, atol = 0.51 * limits.eps, limits.tiny * limits.eps
    actual, atol = actual.detach().cpu().double(), atol + noise * scale
    # The same bound in a third of the time. Any NaN or infinity fails it, and is judged below.
    if actual.shape == exact.shape and actual.numel():
        excess = (actual - exact).abs_().sub_(exact.abs(), alpha=rtol)
        if excess.max() <= atol:
            return
    torch.testing.assert_close(
        actual, exact, rtol=rtol, atol=atol, equal_nan=True, msg=lambda text: f"{what}: {text}"
    )


class Oracle:
    """A case's float64 results, and how near a result in the case's own dtype must come."""

    def __init__(self, case):
        self.case = case
        tensors = {name: tensor.double() for name, tensor in case.tensors().items()}
        unit = 2e-14 if case.dtype == torch.float64 else torch.finfo(torch.float32).eps
        self.noise = 30 * unit
        self.clear = torch.tensor(True)
        if case.op in ("grid_sample", "warp", "splat"):
            # A position is good to a few units in its last place, and slopes are about 1.
            positions = case.positions_px(tensors["coordinates"])
            position_error_px = 2 * unit * max(float(positions.abs().max()), *case.shape[2:])
            self.noise += position_error_px
            self.clear = self._clear_of_jumps(positions, 4 * position_error_px)
            if case.options.get("antialias") and case.options.get("mode") != "bicubic":
                margin = 4 * position_error_px
                self.clear &= self._clear_of_creases(tensors["coordinates"], positions, margin)
        if case.op == "splat":
            tensors["image"] = tensors["image"] * self.clear

        arguments = leaves(tensors.values())
        self.output = case.function(reference)(*arguments)
        self.gradients = {}
        if case.dtype.is_floating_point:
            self.upstream = case.noise("upstream", self.output.shape, case.dtype)
            if case.op != "splat":
                self.upstream = self.upstream * self.clear
            gradients = torch.autograd.grad(self.output, arguments, self.upstream.double())
            self.gradients = dict(zip(tensors, gradients, strict=True))
        self.output = self.output.detach()

    def _clear_of_jumps(self, positions, margin_px):
        """False at pixel centres and edges, where rounding may change a value or slope outright."""
        near = (2 * positions - (2 * positions).round()).abs() < 2 * margin_px
        can_move = torch.tensor(self.case.shape[:1:-1]) > int(self.case.align_corners)
        return ~(near & can_move).any(-1).unsqueeze(1)

    def _clear_of_creases(self, coordinates, positions, margin):
        """False where a tap lies on the ridge or the rim of a stretched tent."""
        case = self.case
        if case.op == "warp":
            jacobian_of, setting = footprints.jacobian_of_theta, case.size
        else:
            jacobian_of = footprints.jacobian_of_grid
            setting = case.options.get("coordinates", "normalized")
        jacobian = jacobian_of(coordinates, case.shape[2:], setting, case.align_corners)
        to_filter, extent_px, _ = footprints.footprint_of(jacobian)
        half = math.ceil(extent_px.max())
        box = torch.cartesian_prod(*[torch.arange(-half, half + 2)] * case.rank).view(-1, case.rank)
        u = (box - (positions % 1).unsqueeze(-2)) @ to_filter
        near = ((u - u.round()).abs() < margin).any(-1) & (u.abs() < 1 + margin).all(-1)
        return ~near.any(-1).unsqueeze(1)

    def check(self, device, wanted=()):
        """Run the kernels, with gradients for the `wanted` arguments."""
        case, tensors = self.case, self.case.tensors(device)
        if case.op == "splat":
            tensors["image"].mul_(self.clear.to(device))
        for name in wanted:
            tensors[name] = tensors[name].detach().requires_grad_()
        output = case.function(functional, device)(*tensors.values())

        keeps_layout = case.op != "affine_grid" and case.layout.endswith("channels_last")
        assert output.dtype == case.dtype and output.device.type == device.type
        if keeps_layout and not tensors["image"].is_contiguous() and len(case.size) == case.rank:
            assert is_channels_last(output)
        clear = torch.tensor(True) if case.op == "splat" else self.clear
        self._compare("output", output.cpu() * clear, self.output * clear)
        if not wanted:
            return

        upstream = arrange(self.upstream.to(device), case.upstream_layout or case.layout)
        gradients = torch.autograd.grad(output, [tensors[name] for name in wanted], upstream)
        for name, gradient in zip(wanted, gradients, strict=True):
            assert gradient.dtype == tensors[name].dtype
            if name == "image" and case.op == "splat":
                self._compare(name, gradient.cpu() * self.clear, self.gradients[name] * self.clear)
            else:
                self._compare(f"{name} gradient of {wanted}", gradient, self.gradients[name])

    def _compare(self, what, actual, exact):
        # Slopes that cancel to zero still leave the rounding of terms as large as the axis is long.
        least_scale = max(self.case.shape[2:]) if what.startswith("coordinates") else 0.0
        assert_rounded_once(actual, exact, self.noise, what, least_scale)


def check_against_reference(case, device, longest_sum=0):
    """Forward, and every gradient at once. Very long float32 sums drift like a random walk."""
    oracle = Oracle(case)
    oracle.noise += longest_sum**0.5 * torch.finfo(torch.float32).eps / 2
    oracle.check(device, tuple(oracle.gradients))
