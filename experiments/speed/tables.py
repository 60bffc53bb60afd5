"""Markdown tables."""

from collections.abc import Mapping, Sequence


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Rows map column names to text. Columns with no text at all are left out."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)] if rows else []
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
