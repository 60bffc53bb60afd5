"""`torch.ops.stnkit` as torch sees it, and as a careless caller might use it."""

import pytest
import torch

from .checks import run_python
from .recording import stnkit_calls
from .tables import BASICS, CONTRACT, over

_QUICK_CHECKS = ("test_schema", "test_autograd_registration", "test_faketensor")


def _opcheck(case, device, checks):
    pytest.importorskip("torch.testing._internal.optests")
    calls = [call for call in stnkit_calls(case, device) if not call[0]._schema.is_mutable]
    assert calls
    for operator, arguments in calls:
        # A backward operator is traced as part of its forward; its own gradient is never compiled.
        is_forward = operator is calls[0][0]
        arguments = tuple(
            value.detach().requires_grad_(value.is_floating_point() and is_forward)
            if isinstance(value, torch.Tensor)
            else value
            for value in arguments
        )
        torch.library.opcheck(operator, arguments, test_utils=checks)


@pytest.mark.parametrize("layout", ["planar", "channels_last"])
@over(CONTRACT)
def test_opcheck(case, layout, device):
    _opcheck(case.but(layout=layout), device, _QUICK_CHECKS)


@over(BASICS)
def test_opcheck_with_dynamic_shapes(case, device):
    _opcheck(case, device, ("test_aot_dispatch_dynamic",))


def test_no_argument_crashes_an_operator(device):
    result = run_python("-m", "ops.fuzz", device.type)
    last_call = result.stdout.strip().rpartition("\n")[2]
    assert result.returncode == 0, f"{last_call}\n{result.stderr[-2000:]}"
    assert int(last_call.split()[1]) > 1000
