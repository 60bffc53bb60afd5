"""Loading in worker processes, on torch's `DataLoader`."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

_MOST_WORKERS = 8


def default_workers() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


def load_in_workers[Key, Value](
    load: Callable[[Key], Value],
    keys: Iterable[Key],
    workers: int | None,
    pin_memory: bool = False,
) -> Iterator[Value]:
    """Yield `load(key)` for each key in order, with a few loaded ahead.

    Args:
        load: Must not depend on which process calls it.
        keys: May be endless.
        workers: The number of processes, 0 for this one, or None for one a core, up to 8.
        pin_memory: Return tensors that copy to a GPU faster.
    """
    if workers is None:
        workers = default_workers()
        if isinstance(keys, Sized):
            workers = min(workers, len(keys))
        if workers == 1:
            workers = 0
    loader = DataLoader(
        _Calls(load),
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=pin_memory,
        worker_init_fn=_leave_signals_to_the_parent,
        # Any other way imports torch again in each worker, for every pass.
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),  # Otherwise each pass would advance the global one.
    )
    for value in loader:
        if isinstance(value, OSError):
            raise value
        yield value


class _Calls[Key, Value](Dataset[Value | OSError]):
    def __init__(self, load: Callable[[Key], Value]) -> None:
        self.load = load

    def __getitem__(self, key: Key) -> Value | OSError:
        try:
            return self.load(key)
        except OSError as error:
            return error  # If raised in a worker, its message would become a stack trace.


def _unchanged(value: Any) -> Any:
    return value


def _leave_signals_to_the_parent(worker: int) -> None:
    """Terminals and schedulers signal every process, and a dead worker would abort the save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    parent = os.getppid()

    def exit_when_the_parent_says() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
            pass
        os._exit(0)

    threading.Thread(target=exit_when_the_parent_says, daemon=True).start()
