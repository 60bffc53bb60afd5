"""CUDA graphs imitated on the CPU, so that the replayed step is tested without a GPU too."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stnkit.training import replay


class Tape(TorchDispatchMode):
    """Records operators with their very tensors, and later repeats them and nothing else."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.overwritten = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.namespace == "profiler":
            return operator(*args, **kwargs)
        for declared, value in zip(operator._schema.arguments, args, strict=False):
            # Batch norm writes to its statistics without declaring so.
            if declared.is_write or declared.name.startswith("running_"):
                self.overwritten += [(tensor, tensor.clone()) for tensor in _tensors(value)]
        result = operator(*args, **kwargs)
        # Aliases, because autograd copies a gradient that something else still refers to.
        self.calls.append((operator, args, kwargs, [tensor.data for tensor in _tensors(result)]))
        return result

    @torch.no_grad()
    def undo(self):
        for tensor, value in reversed(self.overwritten):
            tensor.copy_(value)

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def replay(self):
        for operator, args, kwargs, kept in self.calls:
            for old, new in zip(kept, _tensors(operator(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf)]


@contextmanager
def _recording(stream):
    random_state = torch.get_rng_state()
    with Tape() as tape:
        yield tape
    tape.undo()
    torch.set_rng_state(random_state)


def simulate_graphs(monkeypatch):
    monkeypatch.setattr(replay, "new_stream", lambda device: SimpleNamespace(device=device))
    monkeypatch.setattr(replay, "_recording", _recording)
    monkeypatch.setattr(replay, "_synchronisations", lambda: nullcontext([]))
