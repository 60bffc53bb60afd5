"""Our errors beside the paper's, as Markdown."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from speed.tables import markdown_table

from table.cells import RECIPES, Run

Record = dict[str, Any]
Cell = tuple[str, str]
"""Row and column."""


def errors_by_cell(results: Mapping[Run, Record], recipe: str) -> dict[Cell, list[float]]:
    """Return each seed's test error. A run with overrides of its own is no cell of the table."""
    errors = defaultdict(list)
    for run, record in results.items():
        if run.recipe == recipe and not run.variant and "test/error_percent" in record:
            errors[run.row, run.column].append(record["test/error_percent"])
    return dict(errors)


def describe(
    settings: Mapping[str, Any], runs: Sequence[Run], results: Mapping[Run, Record]
) -> str:
    sections = []
    for recipe in RECIPES:
        if settings["test"] and (errors := errors_by_cell(results, recipe)):
            sections += [
                f"## Recipe `{recipe}`",
                "Test error in %, as the mean of the seeds, and the paper's in brackets. "
                "Bold is worse than the paper's.",
                _comparison(settings, errors),
            ]
    if results:
        sections += ["## Runs", markdown_table([_line(*item) for item in results.items()])]
    if missing := [run for run in runs if run not in results]:
        sections += ["## Not finished", "\n".join(f"- {run.name}" for run in missing)]
    sections += ["## Deviations", "\n".join(f"- {line}" for line in settings["deviations"])]
    return "\n\n".join(sections) + "\n"


def _comparison(settings: Mapping[str, Any], errors: Mapping[Cell, Sequence[float]]) -> str:
    lines = []
    for name, row in settings["rows"].items():
        cells = {
            title: _cell(errors[name, column], row["paper"][column])
            if (name, column) in errors
            else ""
            for column, title in settings["columns"].items()
        }
        if any(cells.values()):
            lines.append({"model": row["title"], **cells})
    return markdown_table(lines)


def _cell(errors: Sequence[float], paper: float) -> str:
    ours = round(fmean(errors), 2)
    return f"**{ours:.2f}** ({paper})" if ours > paper else f"{ours:.2f} ({paper})"


def _line(run: Run, record: Record) -> dict[str, str]:
    errors = {
        title: f"{record[key]:.2f}" if key in record else ""
        for title, key in [("validation %", "val/error_percent"), ("test %", "test/error_percent")]
    }
    return {
        "cell": f"{run.recipe}/{run.row}/{run.column}",
        "seed": str(run.seed),
        "parameters": f"{record['parameters']:,}",
        "steps": f"{record['steps']:,}",
        **errors,
        "command": f"`{run.command}`",
    }
