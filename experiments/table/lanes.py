"""Keeps a GPU full with several small jobs, each on a stream of its own.

Separate processes would only take turns on it. A job is a generator: it queues a little work, and
yields the event that must pass before it goes on.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

Marker = torch.cuda.Event | None
Job = Iterator[Marker]


def mark(device: torch.device) -> Marker:
    """Return an event that passes when the current lane has done all that is queued on it."""
    return torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None


@dataclass
class _Lane:
    stream: torch.cuda.Stream | None
    job: Job | None = None
    awaited: Marker = None

    def entered(self) -> AbstractContextManager[object]:
        return nullcontext() if self.stream is None else torch.cuda.stream(self.stream)


def run_side_by_side(
    jobs: Iterable[tuple[Job, bool]], device: torch.device, width: int, deadline: float
) -> None:
    """Run jobs in order, `width` at a time, until all end or `time.monotonic()` is `deadline`.

    Each job comes with whether it is urgent: one so long that it would otherwise end last, alone.
    """
    waiting = iter(jobs)
    on_gpu = device.type == "cuda"
    lanes = [_Lane(None) for _ in range(width if on_gpu else 1)]
    # torch deals streams out of a small pool, so only those made at one time are sure to differ.
    streams = [[torch.cuda.Stream(device, -urgent) for urgent in (0, 1)] for _ in lanes if on_gpu]
    while time.monotonic() < deadline:
        for number, lane in enumerate(lanes):
            if lane.job is None:
                lane.job, urgent = next(waiting, (None, False))
                lane.stream = streams[number][urgent] if on_gpu else None
            if lane.job is not None and (lane.awaited is None or lane.awaited.query()):
                with lane.entered():
                    try:
                        lane.awaited = next(lane.job)
                    except StopIteration:
                        lane.job, lane.awaited = None, None
                        break
        else:
            if not any(lane.job for lane in lanes):
                return
