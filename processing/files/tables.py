"""Tables of numbers in text files, as programs and people write them."""

import csv
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from .text import text_lines

_PLAIN_NUMBERS = re.compile(r"(?:[-+.\de ]*|[-+.\de,]*)\n?")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A or #REF! starts none
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Table:
    """`cells` are the rows below the `heading`, which is any title, header and comments."""

    path: Path
    heading: list[str]
    cells: list[list[str]]
    line_numbers: list[int]
    is_csv: bool

    @property
    def width(self) -> int:
        return len(self.cells[0])

    def numbers(self, columns: list[int] | None = None) -> np.ndarray:
        """Of these columns, or of all that are not blank throughout. An empty cell is NaN."""
        if columns is None:
            columns = [column for column in range(self.width) if any(row[column] for row in self.cells)]
        values = np.empty((len(self.cells), len(columns)))
        for position, (row, line) in enumerate(zip(self.cells, self.line_numbers, strict=True)):
            try:
                values[position] = [float(row[column] or "nan") for column in columns]
            except ValueError as error:
                raise ValueError(f"{self.path}, line {line}: {error}; correct or remove the line.") from error
        return values


def split_cells(line: str) -> list[str]:
    """Between semicolons, tabs, commas or spaces, with empty cells kept. A decimal comma becomes a point."""
    if _PLAIN_NUMBERS.fullmatch(line):  # nearly every line, so worth a short cut
        return line.strip().split(",") if "," in line else line.split()
    line = _DATE_AND_TIME.sub(_as_seconds, _COMMENT.split(line)[0]).strip(" \r\n").replace("\N{MINUS SIGN}", "-")
    has_spaced_numbers = re.search(r"\d\s+[-+]?\d", line) is not None
    if ";" in line.rstrip(";\t"):
        separator = ";"
    elif "\t" in line.strip() and not re.search(r"\d +[-+]?\d|,\t", line):
        separator = "\t"
    elif "," in line and not has_spaced_numbers:
        separator = ","
    else:
        separator, line = " ", " ".join(line.split())
    try:
        cells = next(csv.reader([line.removesuffix(";")], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # such as a binary file's bytes
        return [line]
    cells = [cell.strip().strip(",") for cell in cells]
    return [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]


def split_fields(line: str) -> list[str]:
    return [cell for cell in split_cells(line) if cell]


def read_cells(path: Path) -> Table:
    heading: list[str] = []
    rows: dict[int, list[str]] = {}
    is_csv = False
    for number, line in enumerate(text_lines(path), 1):
        cells = split_cells(line)
        if any(cells) and (rows or _is_data(cells)):
            rows[number], is_csv = cells, is_csv or "," in line
        elif not rows and line.strip():
            heading.append(line.strip("\r\n"))
    if not rows:
        raise ValueError(f"{path} has no rows of numbers; check that it is the right file.")
    if len(set(map(len, rows.values()))) > 1:  # empty cells that only line the columns up
        rows = {number: [cell for cell in cells if cell] for number, cells in rows.items()}
    width = len(next(iter(rows.values())))
    for number, cells in rows.items():
        if len(cells) != width:
            raise ValueError(
                f"{path}, line {number}: {len(cells)} numbers where earlier lines have {width}; correct it."
            )
    return Table(path, heading, *_without_pandas_labels(rows), is_csv)


def read_table(path: Path) -> np.ndarray:
    """The numbers of a file whose columns are known."""
    return read_cells(path).numbers()


def _is_data(cells: list[str]) -> bool:
    """A line of mostly numbers is a row, though it may be a damaged one or have columns of text."""
    filled = [cell for cell in cells if cell]
    count = sum(bool(re.fullmatch(r"[-+]?(?:[\d.]*\d\.?(?:e[-+]?\d+)?|nan|inf)", cell, re.I)) for cell in filled)
    return count == len(filled) or count > max(2, len(filled) // 2) or count >= 7


def _without_pandas_labels(rows: dict[int, list[str]]) -> tuple[list[list[str]], list[int]]:
    """pandas heads unnamed columns 0, 1, 2 and so on, and by default starts each row with its number."""
    cells, lines = list(rows.values()), list(rows)
    first_column = int(cells[0][0] == "")
    labels = cells[0][first_column:]
    if len(cells) > 1 and len(labels) > 2 and labels == [str(column) for column in range(len(labels))]:
        return [row[first_column:] for row in cells[1:]], lines[1:]
    return cells, lines


def _as_seconds(date: re.Match[str]) -> str:
    moment = datetime.fromisoformat(date[0])
    return f"{moment.replace(tzinfo=moment.tzinfo or UTC).timestamp():.6f}"
