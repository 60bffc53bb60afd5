"""Stopwatches that spend a fixed budget on a call. All times are in seconds."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Call = Callable[[], Any]


class Rehearsal(NamedTuple):
    """One warm call, which tells how many more the budget allows."""

    host_s: float  # until the call returned
    total_s: float  # until the device finished
    peak_bytes: int | None  # allocated by torch on a GPU, results included


class Stopwatch:
    """For the CPU, where device time is wall time."""

    copy_bytes = 2**28

    def __init__(self, device: torch.device, budget_s: float) -> None:
        self.device = device
        self.budget_s = budget_s

    def synchronize(self) -> None:
        pass

    def rehearse(self, call: Call) -> Rehearsal:
        self.synchronize()
        start = time.perf_counter()
        call()
        returned = time.perf_counter()
        self.synchronize()
        return Rehearsal(returned - start, time.perf_counter() - start, None)

    def _repeats(self, cost_s: float, most: int) -> int:
        fewest = 1 if cost_s > 5 * self.budget_s else 3
        return max(fewest, min(int(self.budget_s / cost_s), most))

    def device_time(self, call: Call, rehearsal: Rehearsal) -> float:
        repeats = self._repeats(rehearsal.total_s, most=1000)
        return statistics.median(self.rehearse(call).total_s for _ in range(repeats))

    def wall_time(self, call: Call, rehearsal: Rehearsal) -> float:
        return self.device_time(call, rehearsal)

    def time(self, call: Call) -> float:
        call()
        return self.device_time(call, self.rehearse(call))

    def copy_rate(self) -> float:
        """Bytes read plus bytes written, per second."""
        source = torch.ones(self.copy_bytes // 4, device=self.device)
        target = torch.empty_like(source)
        return 2 * self.copy_bytes / self.time(lambda: target.copy_(source))

    def empty_call_time(self) -> float:
        return self.time(torch.zeros(1, device=self.device).zero_)


class CudaStopwatch(Stopwatch):
    """Device time lies between two events, with a cold L2 cache and the host running ahead."""

    copy_bytes = 2**29

    def __init__(self, device: torch.device, budget_s: float) -> None:
        super().__init__(device, budget_s)
        cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
        self._evictor = torch.empty(3 * cache_bytes // 4, device=device)
        self._cycles_per_s = 2e9
        self._stall(0.02)  # also brings the clocks up
        self._cycles_per_s *= 0.01 / self.rehearse(lambda: self._stall(0.01)).total_s

    def _stall(self, seconds: float) -> None:
        sleep: Callable[[int], None] = torch.cuda._sleep
        sleep(int(seconds * self._cycles_per_s))

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)

    def rehearse(self, call: Call) -> Rehearsal:
        torch.cuda.reset_peak_memory_stats(self.device)
        before = torch.cuda.memory_allocated(self.device)
        rehearsal = super().rehearse(call)
        return rehearsal._replace(peak_bytes=torch.cuda.max_memory_allocated(self.device) - before)

    def device_time(self, call: Call, rehearsal: Rehearsal) -> float:
        # The GPU stalls while the host queues the whole call, so no launch gap is timed.
        head_start_s = min(1.5 * rehearsal.host_s + 1e-4, 0.01)
        event: Callable[..., Any] = torch.cuda.Event
        spans = []
        for _ in range(self._repeats(rehearsal.total_s + head_start_s, most=30)):
            start, end = event(enable_timing=True), event(enable_timing=True)
            self._stall(head_start_s)
            self._evictor.zero_()
            start.record()
            call()
            end.record()
            spans.append((start, end))
        self.synchronize()
        return float(statistics.median(start.elapsed_time(end) for start, end in spans)) / 1e3

    def wall_time(self, call: Call, rehearsal: Rehearsal) -> float:
        """Per call of an eager loop: the host's time or the device's, whichever is longer."""
        loops = 5
        count = int(self.budget_s / 2 / loops / rehearsal.total_s)
        if count == 0:
            return rehearsal.total_s

        def loop() -> None:
            for _ in range(count):
                call()

        times = [Stopwatch.rehearse(self, loop).total_s for _ in range(loops)]
        return statistics.median(times) / count


def stopwatch_for(device: torch.device, budget_s: float) -> Stopwatch:
    return (CudaStopwatch if device.type == "cuda" else Stopwatch)(device, budget_s)
