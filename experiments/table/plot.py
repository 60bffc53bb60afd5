"""Our errors beside the paper's, as a picture."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from table.cells import Run
from table.report import Record, errors_by_cell

_STYLES = {
    "Jaderberg et al. (2015)": {"marker": "|", "color": "black", "s": 160},
    "fast": {"marker": "o", "color": "tab:blue", "s": 22, "alpha": 0.8},
    "paper": {"marker": "x", "color": "tab:orange", "s": 30},
}


def plot(settings: Mapping[str, Any], results: Mapping[Run, Record], path: Path) -> None:
    rows, columns = settings["rows"], settings["columns"]
    published = {
        (name, column): [error]
        for name, row in rows.items()
        for column, error in row["paper"].items()
    }
    series = [published, *(errors_by_cell(results, recipe) for recipe in list(_STYLES)[1:])]
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for panel, (column, title) in zip(panels, columns.items(), strict=True):
        for (label, style), errors in zip(_STYLES.items(), series, strict=True):
            points = [
                (error, height)
                for height, name in enumerate(rows)
                for error in errors.get((name, column), [])
            ]
            legend = label if errors is published else f"stnkit, recipe {label}"
            panel.scatter([x for x, _ in points], [y for _, y in points], label=legend, **style)
        panel.set(title=title, xscale="log")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(rows)), [row["title"] for row in rows.values()])
    panels[0].invert_yaxis()
    figure.supxlabel("Test error in %, one mark for each seed", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=100)
