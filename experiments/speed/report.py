"""A record as JSON and as Markdown."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from .results import OURS, TINY_FORWARD_US, Record, Row, geometric_mean
from .tables import markdown_table
from .workload import PASSES

_LEGEND = """\
Times are medians in µs: device time, except under *wall* and for tiny tensors, where they are the
wall time per call of an eager loop. *Speedup* is against the best peer; *x floor* is our time over
the floor plus an empty call; *MB* is the peak that torch allocated on the GPU, results included.
`~` marks a peer that does like work for other values (coordinates or sums in half precision, or
another padding). `!` marks a wrong result or a failure, listed at the end and never counted."""


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _time_cell(row: Row, contender: str) -> str:
    found = row.measurements.get(contender)
    if found and found.problem:
        return f"{_number(found.device_us)}!"
    return ("~" if found and found.stand_in else "") + _number(row.time_us(contender))


def _cells(row: Row, names: Sequence[str], record: Record) -> dict[str, str]:
    """By column. A column that is empty throughout is left out later."""
    cells = {
        "workload": row.workload.name,
        "call": f"{row.workload.op} {row.workload.describe()}",
        "pass": row.pass_name,
        "floor": _number(row.floor_us),
        **{name: _time_cell(row, name) for name in names},
        "speedup": _number(row.speedup()),
        "x floor": _number(row.over_floor(record.empty_call_us)),
    }
    for name in ("stnkit", "layer", "torch"):
        found = row.measurements.get(name)
        repeats_time = found is not None and found.wall_us == row.time_us(name) and name != "layer"
        cells[f"wall {name}"] = _number(found.wall_us) if found and not repeats_time else ""
    for name in ("stnkit", "torch"):
        peak = found.peak_bytes if (found := row.measurements.get(name)) else None
        cells[f"MB {name}"] = "" if peak is None else f"{peak / 1e6:.1f}"
    return cells


def _means(group: str, pass_name: str, rows: Sequence[Row], record: Record) -> dict[str, str]:
    raced = [row for row in rows if row.speedup()]
    worst = min(raced, key=lambda row: row.speedup() or 0.0, default=None)
    return {
        "group": group,
        "pass": pass_name,
        "rows": str(len(rows)),
        "speedup": _number(geometric_mean(row.speedup() for row in rows)),
        "over eager torch": _number(geometric_mean(row.speedup("torch") for row in rows)),
        "x floor": _number(geometric_mean(row.over_floor(record.empty_call_us) for row in rows)),
        "losses over 5%": str(sum((row.speedup() or 1) < 1 / 1.05 for row in raced)),
        "worst": f"{_number(worst.speedup())} ({worst.workload.name})" if worst else "",
    }


def _losses(record: Record, tiny: bool) -> list[str]:
    cases, rows = record.sweep_losses(tiny)
    if not cases:
        return []
    kind = f"tiny cases, whose forward pass takes torch under {TINY_FORWARD_US} µs on a CPU"
    cells = [
        {
            "workload": row.workload.name,
            "call": f"{row.workload.op} {row.workload.describe()}",
            "pass": row.pass_name,
            **{name: _time_cell(row, name) for name in ("stnkit", "torch")},
            "speedup": _number(row.speedup("torch")),
        }
        for row in rows
    ]
    return [
        f"## The sweep's {kind if tiny else 'losses'}",
        f"Of {cases} cases, {len({row.workload for row in rows})} are over 10% slower than torch "
        "in some pass.",
        *([markdown_table(cells)] if cells else []),
    ]


def summary(record: Record) -> str:
    """The geometric means, the sweep's losses, then whatever went wrong."""
    means = [
        _means(group, pass_name, chosen, record)
        for group, rows in record.groups().items()
        for pass_name in PASSES
        if (chosen := [row for row in rows if row.pass_name == pass_name])
    ]
    parts = ["## Geometric means", markdown_table(means)]
    parts += _losses(record, tiny=True) + _losses(record, tiny=False)
    problems = sorted(record.problems(), key=lambda problem: problem[1] not in OURS)
    if problems:
        lines = [f"- {r.workload.name}, {r.pass_name}, {who}: {what}" for r, who, what in problems]
        parts += ["## Wrong results and failures", "\n".join(lines)]
    return "\n\n".join(parts)


def progress_line(row: Row, contenders: Sequence[str]) -> str:
    times = [f"{name} {cell}" for name in contenders if (cell := _time_cell(row, name))]
    return f"{row.workload.name:26}{row.pass_name:13}" + "  ".join(times)


def _markdown(record: Record) -> str:
    machine = ", ".join(f"{key} {value}" for key, value in record.machine.items())
    parts = [
        "# Kernel speed",
        f"`{record.command}`",
        f"{machine}. Copy rate {record.copy_bytes_per_s / 1e9:.0f} GB/s, "
        f"empty call {record.empty_call_us:.1f} µs.",
        _LEGEND,
    ]
    names = record.timed_contenders()
    for group, rows in record.groups().items():
        if group == "sweep":
            rows = sorted(rows, key=lambda row: row.speedup() or float("inf"))
        parts += [
            f"## {group.capitalize()}",
            markdown_table([_cells(row, names, record) for row in rows]),
        ]
    return "\n\n".join([*parts, summary(record)]) + "\n"


def write(record: Record, folder: Path) -> None:
    (folder / "speed.json").write_text(json.dumps(asdict(record)), encoding="utf-8")
    (folder / "speed.md").write_text(_markdown(record), encoding="utf-8")
