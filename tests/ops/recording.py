"""Records the operators that a call reaches. Real calls are the source of valid arguments."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stnkit import functional

from .checks import output_and_gradients


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()
        self.result_kinds = set()
        self.stnkit_calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.names.add(operator.name())
        if operator.namespace != "stnkit":
            result = operator(*arguments, **(options or {}))
            if isinstance(result, torch.Tensor):
                self.result_kinds.add((result.device.type, result.dtype))
            return result

        self.stnkit_calls.append((operator, arguments))
        # Going straight to the device's implementation keeps this mode on for the calls inside it.
        tensor = next(argument for argument in arguments if isinstance(argument, torch.Tensor))
        key = getattr(torch._C.DispatchKey, tensor.device.type.upper())
        with self:
            return operator.redispatch(torch._C.DispatchKeySet(key), *arguments)


def stnkit_calls(case, device):
    """The (operator, arguments) of a forward and a backward, kernels included."""
    function, tensors = case.function(functional, device), case.tensors(device).values()
    with Recorder() as recorder:
        output_and_gradients(function, tensors)
    return recorder.stnkit_calls
