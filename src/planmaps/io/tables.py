"""The one reader and writer of tables: CSV in any locale's form, and Excel workbooks."""

import csv
import io
import math
import re
import statistics
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from planmaps.errors import PlanmapsError
from planmaps.io.limits import MAX_TABLE_BYTES, MAX_TABLE_CELLS
from planmaps.io.output import PathText
from planmaps.optional import require

_DELIMITERS = "\t;,| "
_TITLE_ROWS = 200
_NO_VALUE = ("", "-", "–", "—", "n/a", "na", "nan", "#n/a", "null", "none")
_FORMULA_STARTS = ("=", "+", "-", "@")
_INVISIBLE = str.maketrans("\xa0", " ", "\0\u200b\ufeff")
_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.I)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([ '’.,])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")  # noqa: RUF001
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class TableRow:
    """Cells by column name, which is lower case with underscores: "Density (g/cm³)" is density_g_cm3."""

    where: str
    """The file and line, for messages."""
    cells: Mapping[str, str]
    decimal_marks: str = "."
    """Those that the table is seen to use, which tells what 1,234 and 1.234 are."""
    repeated: frozenset[str] = frozenset()

    def text(self, column: str) -> str:
        if column in self.repeated:
            raise PlanmapsError(f"{self.where}: the table has more than one column {column}. Remove or rename one.")
        return self.cells.get(column, "").strip()

    def path(self, column: str, beside: Path) -> Path:
        """Counted from the folder `beside`. Windows' "Copy as path" adds quotes and backslashes."""
        return beside / Path(self.text(column).strip('"').replace("\\", "/")).expanduser()

    def optional_number(self, column: str) -> float | None:
        return None if self.text(column).lower() in _NO_VALUE else self.number(column)

    def number(self, column: str) -> float:
        """A cell with a percent sign is a fraction, as in a spreadsheet: 12 % is 0.12."""
        text = self.text(column)
        digits = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-").removesuffix("%").strip()
        number, _, unit = digits.rpartition(" ")
        if number and _is_unit_of(column, unit):
            digits = number
        if _EITHER.fullmatch(digits):
            if digits[-4] not in self.decimal_marks:
                raise PlanmapsError(
                    f"{self.where}: {column} is {text!r}, which may be {digits[:-4] + digits[-3:]} or have three "
                    "decimals. Use one decimal mark throughout, and no thousands separator."
                )
        elif grouped := _GROUPED.fullmatch(digits):
            digits = digits.replace(grouped[1], "")
        if not _PLAIN.fullmatch(digits) or not math.isfinite(value := float(digits.replace(",", "."))):
            raise PlanmapsError(f"{self.where}: {column} must be a number, not {text!r}.")
        return value / 100 if text.endswith("%") else value


def read_table(path: PathText, required: Sequence[str]) -> list[TableRow]:
    """The rows under the header that has all `required` columns. `BOOK.xlsx#NAME` is one sheet of a workbook."""
    file, sheet = Path(path), None
    if not file.exists() and (match := re.fullmatch(r"(.+\.xls[xm])#(.+)", str(path), re.I)):
        file, sheet = Path(match[1]), match[2]
    if not file.is_file():
        raise PlanmapsError(f"The table {file} {'is not a file' if file.exists() else 'does not exist'}.")
    if file.stat().st_size > MAX_TABLE_BYTES:
        raise _too_large(file)
    if file.suffix.lower() in (".xls", ".ods", ".xlsb", ".numbers"):
        raise PlanmapsError(f"{file} is in a format that planmaps doesn't read. Save it as .xlsx or CSV UTF-8.")
    if zipfile.is_zipfile(file) or file.suffix.lower() in (".xlsx", ".xlsm"):
        return _workbook_rows(file, sheet, required)
    return _text_rows(file, required)


def write_table(path: PathText, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = list(rows)
    with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(_inert(key) for row in rows for key in row)))
        writer.writeheader()
        writer.writerows({_inert(key): _inert(value) for key, value in row.items()} for row in rows)


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value


def _cell(text: str) -> str:
    text = text.translate(_INVISIBLE).strip()
    return text[1:] if text.startswith("'") and text[1:].lstrip().startswith(_FORMULA_STARTS) else text


def _column(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+(?:\.\d+)?", unicodedata.normalize("NFKC", text).lower().replace("^", "")))


def _is_unit_of(column: str, text: str) -> bool:
    """Whether `text` repeats the unit that ends the column's name, as "mm" does for x_mm."""
    return f"_{column}".endswith(f"_{_column(text)}")


def _text_rows(file: Path, required: Sequence[str]) -> list[TableRow]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if sum(map(text.count, "\n\t;,|")) > MAX_TABLE_CELLS:
            raise _too_large(file)
        starts = {delimiter: _split(text, delimiter, 2 * _TITLE_ROWS) for delimiter in _DELIMITERS}
        # Decimal commas split a row too, so a tab or semicolon that splits most rows comes first.
        for delimiter in [*(one for one in starts if _usual_width(starts[one]) > 1), *",;\t"]:
            if (header := _find_header(starts[delimiter], required)) is not None:
                lines = _split(text, delimiter)[header:]
                if text.count('"') % 2 and any("\n" in cell for _, cells in lines for cell in cells):
                    raise PlanmapsError(f"{file} has a quotation mark that is never closed. Close or remove it.")
                return _rows(f"{file}, line", lines, "," if delimiter == ";" else "")
    except (UnicodeError, csv.Error) as error:
        raise PlanmapsError(f"{file} is not a UTF-8 text table ({error}). Save it as CSV UTF-8 or .xlsx.") from error
    raise _no_header(file, starts.values(), required)


def _split(text: str, delimiter: str, most: int | None = None) -> Lines:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [(reader.line_num, [_cell(cell) for cell in cells]) for cells in islice(reader, most)]


def _width(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_comment(cells: Sequence[str]) -> bool:
    """A case or an insert may well be called #3, but then its row has other cells."""
    return bool(cells) and cells[0].startswith("#") and (_width(cells) == 1 or bool(re.match(r"# \D", cells[0])))


def _usual_width(lines: Lines) -> int:
    return statistics.median_high([_width(cells) for _, cells in lines if any(cells) and not _is_comment(cells)] or [0])


def _find_header(lines: Lines, required: Sequence[str]) -> int | None:
    """Titles may come first. Without `required` columns, the header is the first row as wide as most."""
    usual = _usual_width(lines)
    for index, (_, cells) in enumerate(lines[:_TITLE_ROWS]):
        if required and set(required) <= set(map(_column, cells)):
            return index
        if not required and any(cells) and not _is_comment(cells) and _width(cells) >= usual:
            return index
    return None


def _rows(place: str, lines: Lines, usual_mark: str) -> list[TableRow]:
    """`lines` start with the header."""
    (header_line, header), body = lines[0], [line for line in lines[1:] if not _is_comment(line[1])]
    columns = [_column(cell) for cell in header]
    if _width(header) > 1:
        body = _without_footnotes(body)
    body = [(line, cells) for line, cells in body if any(cells) and cells != header]
    if len(body) > 1 and all(
        not _column(cell) or _is_unit_of(column, cell) for column, cell in zip(columns, body[0][1], strict=False)
    ):
        del body[0]  # a row of units
    if len(body) > 2 and _column(next(filter(None, body[-1][1]))) in ("total", "sum"):
        del body[-1]
    if not body:
        raise PlanmapsError(f"{place} {header_line}: there are no rows under this header.")
    if len(body) * len(columns) > MAX_TABLE_CELLS:
        raise _too_large(place.rpartition(",")[0])
    numbers = [cell for _, cells in body for cell in cells if _PLAIN.fullmatch(cell) and not _EITHER.fullmatch(cell)]
    marks = "".join(mark for mark in ".," if any(mark in number for number in numbers)) or "." + usual_mark
    marks += "." * (usual_mark == ".")
    repeated = frozenset(column for column, count in Counter(columns).items() if count > 1)
    for line, cells in body:
        if any(cells[len(columns) :]):
            raise PlanmapsError(
                f"{place} {line} has {len(cells)} cells under {len(columns)} column names. Name every column, and "
                "don't use the comma both between cells and within them."
            )
    return [
        TableRow(
            f"{place} {line}",
            {column: cell for column, cell in zip(columns, cells + [""] * len(columns), strict=False) if column},
            marks,
            repeated,
        )
        for line, cells in body
    ]


def _without_footnotes(body: Lines) -> Lines:
    """Lone cells after an empty row at the end are remarks."""
    end = len(body)
    while end and _width(body[end - 1][1]) < 2:
        end -= 1
    return body[: next((k for k in range(end, len(body)) if end and not any(body[k][1])), len(body))]


def _workbook_rows(file: Path, sheet: str | None, required: Sequence[str]) -> list[TableRow]:
    sheets = _sheets(file)
    if sheet is not None and sheet not in sheets:
        raise PlanmapsError(f"{file} has no sheet {sheet!r}, only {', '.join(map(repr, sheets))}.")
    headers = {name: _find_header(lines, required) for name, lines in sheets.items() if sheet in (None, name)}
    tables = {name: sheets[name][header:] for name, header in headers.items() if header is not None}
    if not required:
        tables = {name: lines for name, lines in tables.items() if _usual_width(lines) > 1} or tables
    if not tables:
        raise _no_header(file, (sheets[name] for name in headers), required)
    name, *others = tables
    if others:
        raise PlanmapsError(
            f"{file} has such a table on the sheets {', '.join(map(repr, tables))}. Choose one: {file}#{name}"
        )
    width = len(tables[name][0][1])  # cells beside the table are remarks: a workbook has no delimiter to go wrong
    return _rows(f"{file}, sheet {name}, row", [(line, cells[:width]) for line, cells in tables[name]], ".")


def _sheets(file: Path) -> dict[str, Lines]:
    require("openpyxl", f"Reading the workbook {file.name}")
    import openpyxl

    sheets: dict[str, Lines] = {}
    cells = 0
    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            if sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist()) > 4 * MAX_TABLE_BYTES:
                raise _too_large(file)
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()
                lines = sheets[sheet.title] = []
                for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
                    lines.append((line, ["" if value is None else _cell(str(value)) for value in values]))
                    if (cells := cells + len(values) + 1) > MAX_TABLE_CELLS:
                        raise _too_large(file)
    except PlanmapsError:
        raise
    except Exception as error:  # openpyxl has no one error for a damaged workbook
        raise PlanmapsError(f"{file} is not an Excel workbook, or is damaged or locked with a password.") from error
    return sheets


def _no_header(file: Path, readings: Iterable[Lines], required: Sequence[str]) -> PlanmapsError:
    rows = [set(map(_column, cells)) for lines in readings for _, cells in lines[:_TITLE_ROWS] if any(cells)]
    if not rows:
        return PlanmapsError(f"The table {file} is empty.")
    closest = max(rows, key=lambda columns: len(columns.intersection(required)))
    missing = [column for column in required if column not in closest]
    return PlanmapsError(
        f"{file} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. It needs: {', '.join(required)}."
    )


def _too_large(file: object) -> PlanmapsError:
    return PlanmapsError(
        f"{file} is past the limit for a table: {MAX_TABLE_BYTES >> 20} MiB and {MAX_TABLE_CELLS:,} cells."
    )
