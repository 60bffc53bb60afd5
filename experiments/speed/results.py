"""What a race records, and the ratios that follow from it. Times are in microseconds."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from .workload import Workload

OURS = ("stnkit", "layer", "deterministic")

# A call may add 10 µs of the host's time to torch's. Below this, that alone is over 10%.
TINY_FORWARD_US = 100


@dataclass
class Measurement:
    device_us: float | None = None
    wall_us: float | None = None
    peak_bytes: int | None = None
    error: float | None = None  # relative, against the expected results
    stand_in: bool = False
    problem: str | None = None  # a wrong result or an exception; such a time wins nothing


@dataclass
class Row:
    workload: Workload
    pass_name: str
    floor_us: float | None = None
    measurements: dict[str, Measurement] = field(default_factory=dict)

    def time_us(self, contender: str) -> float | None:
        """The time that counts: the host's for tiny tensors, otherwise the device's."""
        found = self.measurements.get(contender)
        if found is None or found.problem:
            return None
        return found.wall_us if self.workload.group == "tiny" else found.device_us

    def is_tiny(self) -> bool:
        """Never on a GPU, whose device time leaves the host's out."""
        torch = self.measurements["torch"]
        return torch.peak_bytes is None and (torch.wall_us or 0) < TINY_FORWARD_US

    def best_peer(self) -> str | None:
        times = {name: self.time_us(name) for name in self.measurements if name not in OURS}
        valid = {name: time for name, time in times.items() if time}
        return min(valid, key=valid.__getitem__, default=None)

    def speedup(self, peer: str | None = None) -> float | None:
        """Against `peer`, or else the best one."""
        ours, theirs = self.time_us("stnkit"), self.time_us(peer or self.best_peer() or "")
        return theirs / ours if ours and theirs else None

    def over_floor(self, empty_call_us: float) -> float | None:
        ours = self.time_us("stnkit")
        return ours / (self.floor_us + empty_call_us) if ours and self.floor_us else None


@dataclass
class Record:
    machine: dict[str, str]
    command: str
    copy_bytes_per_s: float
    empty_call_us: float
    rows: list[Row] = field(default_factory=list)

    def groups(self) -> dict[str, list[Row]]:
        names = dict.fromkeys(row.workload.group for row in self.rows)
        return {name: [row for row in self.rows if row.workload.group == name] for name in names}

    def sweep_losses(self, tiny: bool) -> tuple[int, list[Row]]:
        """How many cases are tiny, or are not, and their passes that are over 10% behind torch."""
        rows = [row for row in self.groups().get("sweep", []) if row.speedup("torch")]
        cases = {
            row.workload for row in rows if row.pass_name == "forward" and row.is_tiny() == tiny
        }
        slow = [row for row in rows if (row.speedup("torch") or 1) < 1 / 1.1]
        return len(cases), [row for row in slow if row.workload in cases]

    def timed_contenders(self) -> list[str]:
        """All but the layers, which have only a wall time."""
        names = (name for row in self.rows for name in row.measurements if name != "layer")
        return list(dict.fromkeys(names))

    def problems(self) -> list[tuple[Row, str, str]]:
        return [
            (row, contender, measurement.problem)
            for row in self.rows
            for contender, measurement in row.measurements.items()
            if measurement.problem
        ]


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio]
    return statistics.geometric_mean(known) if known else None
