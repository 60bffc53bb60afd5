"""Calls `torch.ops.stnkit` with wrong arguments: `python -m ops.fuzz DEVICE`.

A call may raise or succeed, but not crash, hang or write outside its tensors. Each is printed
before it is made, so the last line of a run that died names the cause.
"""

import math
import signal
import sys
from contextlib import suppress

import torch

from .recording import stnkit_calls
from .tables import ANTIALIASED_BASICS, BASICS, CONTRACT

_GUARD_BYTES = 4096
_GUARD_VALUE = 0x5A
_DTYPES = (torch.float16, torch.float64, torch.uint8, torch.int32, torch.bool, torch.complex64)
_INTEGERS = (-1, 0, 1, 2, 3, 5, 63, 2**40, 2**62, -(2**63))
_REALS = (-1.0, 1e-300, 0.3, 7.0, 1e9, 1e300, math.inf, math.nan)


def _wrong_tensors(tensor):
    """Zeros stay zeros in an index: one out of range ends a CUDA process by design."""
    yield "None", None
    yield "on meta", tensor.to("meta")
    yield "on the CPU", tensor.cpu()
    yield "scalar", tensor.new_zeros(())
    yield "one more axis", tensor[None]
    yield "one less axis", tensor[0]
    yield "transposed", tensor.transpose(0, -1)
    shifted = torch.cat([tensor.new_zeros(1), tensor.flatten()])
    yield "misaligned", shifted[1:].view(tensor.shape)
    for dtype in _DTYPES:
        yield str(dtype), tensor.to(dtype)
    for axis, length in enumerate(tensor.shape):
        yield f"axis {axis} empty", tensor.narrow(axis, 0, 0).clone()
        yield f"axis {axis} shorter", tensor.narrow(axis, 1, length - 1).contiguous()
        yield f"axis {axis} longer", torch.cat([tensor] * 9, axis)
        yield f"axis {axis} expanded", tensor.narrow(axis, 0, 1).expand(tensor.shape)
    if tensor.dtype == torch.uint8:  # scratch and tables, whose contents a kernel may trust
        yield "random bytes", torch.randint_like(tensor, 256)
        for value in (0x00, 0x7F, 0x80, 0xFF):
            yield f"bytes {value}", torch.full_like(tensor, value)
    elif tensor.is_floating_point():
        for value in (math.nan, math.inf, -1e30):
            yield f"all {value}", torch.full_like(tensor, value)


def _wrong_values(value, kind, device):
    if isinstance(value, torch.Tensor):
        yield from _wrong_tensors(value)
    elif value is None:
        for dtype in (torch.int64, torch.float32, torch.uint8):
            yield f"one {dtype}", torch.zeros(1, dtype=dtype, device=device)
    elif isinstance(value, (list, tuple)):
        items = list(value)
        choices = _REALS if "float" in kind else _INTEGERS
        edited = [[*items[:i], x, *items[i + 1 :]] for i in range(len(items)) for x in choices]
        for wrong in ([], items[1:], items * 2, *edited):
            yield str(wrong), wrong
    else:
        for wrong in [not value] if isinstance(value, bool) else _INTEGERS:
            yield str(wrong), wrong


def _guarded(value, guards):
    """A copy of a tensor, with its strides and alignment, between two stretches of known bytes."""
    if not isinstance(value, torch.Tensor) or value.is_meta or value.numel() == 0:
        return value
    span = 1 + sum((n - 1) * stride for n, stride in zip(value.shape, value.stride(), strict=True))
    offset = value.storage_offset() % 4
    length = (offset + span) * value.element_size() + 2 * _GUARD_BYTES
    buffer = torch.full((length,), _GUARD_VALUE, dtype=torch.uint8, device=value.device)
    guards += [buffer[:_GUARD_BYTES], buffer[-_GUARD_BYTES:]]
    inside = buffer[_GUARD_BYTES:-_GUARD_BYTES].view(value.dtype)[offset:]
    return inside.copy_(value.as_strided((span,), (1,))).as_strided(value.shape, value.stride())


def _attempt(operator, arguments, device):
    guards = []
    arguments = [_guarded(argument, guards) for argument in arguments]
    with suppress(Exception):
        operator(*arguments)
    if device.type == "cuda":
        torch.cuda.synchronize()
    if guards := [guard for guard in guards if guard.device.type == device.type]:
        assert (torch.cat(guards) == _GUARD_VALUE).all(), "wrote out of bounds"


def main(device):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    indexed = next(
        case for case in CONTRACT if case.index and case.channel_fill and "cutoff" in str(case)
    )
    tiled = next(case for case in BASICS if case.op == "grid_sample")
    tiled = tiled.but(shape=(2, 3, 8, 8), size=(8, 8))  # large enough for the tuned kernels
    cases = [
        *BASICS,
        *ANTIALIASED_BASICS,
        tiled,
        indexed.but(index=(0, 0, 0), layout="channels_last"),
    ]
    calls = [c for case in cases for c in stnkit_calls(case.but(dtype=torch.float32), device)]
    count = 0
    with torch.no_grad():
        for operator, arguments in calls:
            for place, declared in enumerate(operator._schema.arguments):
                for what, wrong in _wrong_values(arguments[place], str(declared.type), device):
                    print(f"{operator.name()} with {declared.name}: {what}", flush=True)
                    signal.alarm(30)  # ends a call that hangs
                    _attempt(operator, [*arguments[:place], wrong, *arguments[place + 1 :]], device)
                    count += 1
    signal.alarm(0)
    print(f"survived {count} calls")


if __name__ == "__main__":
    main(torch.device(sys.argv[1]))
