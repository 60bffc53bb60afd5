"""The table of predictions, whose text stays text in a spreadsheet."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|oct(ober)?"
    "|sept?|(sept|nov|dec)ember|nov|dec)"
)
_CONVERTED = re.compile(
    rf"""\s*[=+\-@'＝＋－＠].* | [\t\r\n].*              # a formula, or our own mark
    | (?=.*\d)[\d\s.,:/%$()+\-]+(e[+-]?\d+|[ap]m)?    # a number, date or time
    | true | false | [\d\s/-]*{_MONTH}[\s/-]*\d[\d\s,/-]* | \d+[\s/-]*{_MONTH}""",  # noqa: RUF001
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# These become numbers too, but ones that show and save exactly as they were written.
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,10}")


@contextlib.contextmanager
def open_table(path: Path, header: Iterable[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """Give a function that writes a row. Text that a spreadsheet would change gets a `'` first."""
    # Excel reads UTF-8 only after a byte-order mark. Quotes keep a semicolon from starting a cell.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)

        def write(row: Iterable[object]) -> None:
            writer.writerow([_as_text(cell) if isinstance(cell, str) else cell for cell in row])

        write(header)
        yield write


def _as_text(cell: str) -> str:
    return f"'{cell}" if _CONVERTED.fullmatch(cell) and not _PLAIN_INTEGER.fullmatch(cell) else cell
