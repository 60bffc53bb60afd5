"""A record as a picture: every contender's time over the floor, a panel per pass."""

from importlib import import_module
from pathlib import Path

from .results import Record
from .workload import PASSES


def plot(record: Record, path: Path) -> None:
    rows = [row for row in record.rows if row.floor_us]
    workloads = list(dict.fromkeys(row.workload.name for row in rows))
    passes = [name for name in PASSES if any(row.pass_name == name for row in rows)]
    if not rows:
        return

    inches = (3 + 3.5 * len(passes), 1.5 + 0.22 * len(workloads))
    figure = import_module("matplotlib.figure").Figure(inches, layout="constrained")
    panels = figure.subplots(1, len(passes), sharey=True, squeeze=False)[0]
    for panel, pass_name in zip(panels, passes, strict=True):
        for number, name in enumerate(record.timed_contenders()):
            points = [
                (time / (row.floor_us + record.empty_call_us), workloads.index(row.workload.name))
                for row in rows
                if row.pass_name == pass_name and row.floor_us and (time := row.time_us(name))
            ]
            marker = "o" if name == "stnkit" else "x"
            panel.plot(
                [x for x, _ in points], [y for _, y in points], f"C{number}{marker}", label=name
            )
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", title=pass_name, xlabel="time over the floor (left is faster)")
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(workloads)), workloads)
    panels[0].set_ylim(len(workloads), -1)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=8)
    figure.suptitle(record.machine["device"])
    figure.savefig(path, dpi=110)
