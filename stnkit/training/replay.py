"""A training step recorded once as CUDA graphs, then replayed with no Python between kernels.

A small model's step is a hundred kernels of a few microseconds, so launching them is most of its
time. These classes know nothing of Lightning, and `replayable` says what they may be given.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.utils import _pytree as pytree

# The first creates the optimiser's state and the libraries' handles. The second is watched.
_ORDINARY_STEPS = 2
_SYNCHRONISATION_WARNING = "called a synchronizing CUDA operation"


def new_stream(device: torch.device) -> torch.cuda.Stream | None:
    """Return a stream to record on, or None for a device that has no graphs."""
    return torch.cuda.Stream(device) if device.type == "cuda" else None


class ReplayedGradients:
    """Sets the parameters' gradients from a batch, by replaying forward and backward.

    The first batches, and any of another shape than the recorded one, run in the ordinary way.

    Args:
        loss: Maps a batch to a scalar.
        parameters: Those that `loss` reads.
        stream: Where the step is recorded. Replays that overlap in time need different ones,
            because cuBLAS keeps one workspace for each stream.

    Attributes:
        replayed: Whether the last call was a replay, which leaves the gradients at fixed addresses.
        obstacle: Why the step turned out not to be replayable, if so.
    """

    def __init__(
        self,
        loss: Callable[[Any], Tensor],
        parameters: Iterable[nn.Parameter],
        stream: torch.cuda.Stream,
    ) -> None:
        self.loss = loss
        self.parameters = list(parameters)
        self.stream = stream
        self.replayed = False
        self.obstacle: str | None = None
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Any) -> Tensor:
        """Return the detached loss, which the next call may overwrite."""
        self._calls += 1
        self.replayed = False
        if self._calls == _ORDINARY_STEPS:
            return self._run_watched(batch)
        if self._calls < _ORDINARY_STEPS or self.obstacle:
            return self._run(batch)
        if self._graph is None:
            self._graph = self._record(batch)
        elif not self._load(batch):
            return self._run(batch)
        self._graph.replay()
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        self.replayed = True
        return self._result

    def _run(self, batch: Any) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        loss = self.loss(batch)
        with torch.autocast(loss.device.type, enabled=False):
            loss.backward()
        return loss.detach()

    def _run_watched(self, batch: Any) -> Tensor:
        with _synchronisations() as found:
            loss = self._run(batch)
        if found:
            self.obstacle = f"the step waits for the GPU at {found[0]}"
        elif not isinstance(batch, tuple | list) or not all(map(torch.is_tensor, batch)):
            self.obstacle = "a batch holds something other than tensors"
        return loss

    def _record(self, batch: Any) -> torch.cuda.CUDAGraph:
        self._inputs = pytree.tree_map(torch.clone, batch)
        with _recording(self.stream) as graph:
            self._result = self._run(self._inputs)
        self._gradients = [parameter.grad for parameter in self.parameters]
        return graph

    def _load(self, batch: Any) -> bool:
        pairs = list(zip(self._inputs, batch, strict=True))
        if any(kept.shape != new.shape or kept.dtype != new.dtype for kept, new in pairs):
            return False
        for kept, new in pairs:
            kept.copy_(new)
        return True


class ReplayedOptimizer:
    """Replays an optimiser's step on the gradients that `ReplayedGradients` has just replayed.

    The graph reads the learning rates from tensors of its own, so the optimiser keeps plain numbers
    for schedulers, loggers and checkpoints. Its other settings must not change.
    """

    def __init__(self, optimizer: Optimizer, stream: torch.cuda.Stream) -> None:
        self.optimizer = optimizer
        self.stream = stream
        self._rates = [torch.zeros((), device=stream.device) for _ in optimizer.param_groups]
        self._graph: torch.cuda.CUDAGraph | None = None

    @staticmethod
    def supports(optimizer: Optimizer) -> bool:
        """Only these keep their step count on the device, and can read their rate there."""
        return type(optimizer) in (SGD, Adam, AdamW) and all(
            group["fused"] for group in optimizer.param_groups
        )

    def step(self) -> None:
        if self._graph is None:
            self._graph = self._record()
        for rate, group in zip(self._rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        self._graph.replay()

    def _record(self) -> torch.cuda.CUDAGraph:
        groups = self.optimizer.param_groups
        self.optimizer.param_groups = [
            group | {"lr": rate, "capturable": True}
            for group, rate in zip(groups, self._rates, strict=True)
        ]
        try:
            with _recording(self.stream) as graph:
                self.optimizer.step()
        finally:
            self.optimizer.param_groups = groups
        return graph


@contextmanager
def _recording(stream: torch.cuda.Stream) -> Iterator[torch.cuda.CUDAGraph]:
    """Unlike `torch.cuda.graph`, this does not wait for the work on other streams."""
    graph = torch.cuda.CUDAGraph()
    caller = torch.cuda.current_stream()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        # A data loader's thread may pin memory meanwhile, which the global mode forbids.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            yield graph
        finally:
            graph.capture_end()
    caller.wait_stream(stream)


@contextmanager
def _synchronisations() -> Iterator[list[str]]:
    """Collect the file and line of each call in the block that makes the host wait for the GPU."""
    found: list[str] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", f".*{_SYNCHRONISATION_WARNING}")
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for warning in caught:
        if _SYNCHRONISATION_WARNING in str(warning.message):
            found.append(f"{warning.filename}:{warning.lineno}")
        else:
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno
            )
