"""The one reader and writer of tables."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planmaps.errors import PlanmapsError
from planmaps.io.output import PathText


@dataclass(frozen=True)
class TableRow:
    """Cells by lower-case column name."""

    where: str
    """The file and line, for messages."""
    cells: Mapping[str, str]

    def text(self, column: str) -> str:
        return self.cells.get(column, "").strip()

    def optional_number(self, column: str) -> float | None:
        return self.number(column) if self.text(column) else None

    def number(self, column: str) -> float:
        try:
            return float(self.text(column))
        except ValueError:
            raise PlanmapsError(f"{self.where}: {column} must be a number, not {self.text(column)!r}.") from None


def read_table(path: PathText, required: Sequence[str]) -> list[TableRow]:
    """The rows under the header that has all `required` columns (lower case)."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        rows = [
            TableRow(f"{path}, line {line}", {key.strip().lower(): value for key, value in cells.items()})
            for line, cells in enumerate(csv.DictReader(file), 2)
        ]
    if not rows or any(column not in rows[0].cells for column in required):
        raise PlanmapsError(f"{path} needs the columns {', '.join(required)}.")
    return rows


def write_table(path: PathText, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = list(rows)
    with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(_inert(key) for row in rows for key in row)))
        writer.writeheader()
        writer.writerows({_inert(key): _inert(value) for key, value in row.items()} for row in rows)


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
