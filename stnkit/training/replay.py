"""A training step recorded once as CUDA graphs, then replayed with no Python between kernels.

A small model's step is a hundred kernels of a few microseconds, so launching them is most of its
time. This knows nothing of Lightning, and `replayable` says what it may be given.
"""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.utils import _pytree as pytree

from stnkit.training.optimizers import Muon

# The first creates the optimiser's state and the libraries' handles. The second is watched.
_ORDINARY_STEPS = 2
# When fused, these keep their step counts on the device and can read their rates there.
_FUSABLE = (SGD, Adam, AdamW, Muon)
_SYNCHRONISATION_WARNING = "called a synchronizing CUDA operation"


def new_stream(device: torch.device) -> torch.cuda.Stream | None:
    """Return a stream to record on, or None for a device that has no graphs."""
    return torch.cuda.Stream(device) if device.type == "cuda" else None


class ReplayedStep:
    """Forward, backward and the optimiser's update, for one batch at each call.

    The first batches, and any of another shape than the recorded one, run in the ordinary way.
    So does the update of an optimiser that keeps its step count on the host.

    Args:
        loss: Maps a batch, which is a tuple of tensors, to a scalar.
        parameters: Those that `loss` reads.
        optimizer: Its learning rates may change between calls, and its other settings may not.
        stream: Where the step is recorded; with None it never is. Replays that overlap in time
            need different ones, because cuBLAS keeps one workspace for each stream.
        clip: Called between backward and the update.
        report: Called with the reason, if the step turns out not to be replayable.

    Attributes:
        replays: How many calls were replays.
    """

    def __init__(
        self,
        loss: Callable[[Any], Tensor],
        parameters: Sequence[nn.Parameter],
        optimizer: Optimizer,
        stream: torch.cuda.Stream | None,
        clip: Callable[[], None] = lambda: None,
        report: Callable[[str], None] = warnings.warn,
    ) -> None:
        self.loss = loss
        self.parameters = parameters
        self.optimizer = optimizer
        self.stream = stream
        self.clip = clip
        self.report = report
        self.replays = 0
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._rates: list[Tensor] = []
        if stream is not None and _is_memory_short(stream.device):
            torch.cuda.empty_cache()

    def __call__(self, batch: Any) -> Tensor:
        """Return the detached loss. The next call may overwrite it, like the gradients."""
        self._calls += 1
        if self.stream is None or self._calls < _ORDINARY_STEPS:
            loss = self._differentiate(batch)
        elif self._calls == _ORDINARY_STEPS:
            loss = self._differentiate_watched(batch)
        else:
            if self._graph is None:
                self._graph = self._record(batch, self.stream)
            if self._load(batch):
                return self._replay(self._graph)
            loss = self._differentiate(batch)
        self.optimizer.step()
        return loss

    def _differentiate(self, batch: Any) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        loss = self.loss(batch)
        loss.backward()
        self.clip()
        return loss.detach()

    def _differentiate_watched(self, batch: Any) -> Tensor:
        with _synchronisations() as found:
            loss = self._differentiate(batch)
        if found:
            self._give_up(f"the step waits for the GPU at {found[0]}")
        elif not isinstance(batch, tuple | list) or not all(map(torch.is_tensor, batch)):
            self._give_up("a batch holds something other than tensors")
        elif _is_memory_short(loss.device):
            self._give_up("the step's memory would not fit twice")
        return loss

    def _give_up(self, obstacle: str) -> None:
        self.stream = None
        self.report(obstacle)

    def _record(self, batch: Any, stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
        self._inputs = pytree.tree_map(torch.clone, batch)
        groups = self.optimizer.param_groups
        if type(self.optimizer) in _FUSABLE and all(group["fused"] for group in groups):
            self._rates = [torch.zeros((), device=stream.device) for _ in groups]
        with _recording(stream) as graph:
            self._result = self._differentiate(self._inputs)
            if self._rates:
                self._update_at_device_rates()
        self._gradients = [parameter.grad for parameter in self.parameters]
        return graph

    def _update_at_device_rates(self) -> None:
        # The optimiser's own groups keep plain numbers, for schedulers, loggers and checkpoints.
        groups = self.optimizer.param_groups
        self.optimizer.param_groups = [
            group | {"lr": rate, "capturable": True}
            for group, rate in zip(groups, self._rates, strict=True)
        ]
        try:
            self.optimizer.step()
        finally:
            self.optimizer.param_groups = groups

    def _load(self, batch: Any) -> bool:
        pairs = list(zip(self._inputs, batch, strict=True))
        if any(kept.shape != new.shape or kept.dtype != new.dtype for kept, new in pairs):
            return False
        for kept, new in pairs:
            kept.copy_(new)
        return True

    def _replay(self, graph: torch.cuda.CUDAGraph) -> Tensor:
        for rate, group in zip(self._rates, self.optimizer.param_groups, strict=False):
            rate.fill_(group["lr"])
        graph.replay()
        self.replays += 1
        # Validation and ordinary steps drop the gradients that the graph writes to.
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient
        if not self._rates:
            self.optimizer.step()
        return self._result


def _is_memory_short(device: torch.device) -> bool:
    """A graph keeps a step's memory to itself, beside what validation needs."""
    if device.type != "cuda":
        return False
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return 2 * torch.cuda.memory_reserved(device) > free_bytes


@contextmanager
def _recording(stream: torch.cuda.Stream) -> Iterator[torch.cuda.CUDAGraph]:
    """Unlike `torch.cuda.graph`, this does not wait for the work on other streams."""
    graph = torch.cuda.CUDAGraph()
    caller = torch.cuda.current_stream()
    stream.wait_stream(caller)
    # Collecting an earlier run's graph would free GPU memory, which is forbidden while recording.
    collecting = gc.isenabled()
    with torch.cuda.stream(stream):
        # A data loader's thread may pin memory meanwhile, which the global mode forbids.
        graph.capture_begin(capture_error_mode="thread_local")
        gc.disable()
        try:
            yield graph
        finally:
            graph.capture_end()
            if collecting:
                gc.enable()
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
