"""Parses rows of cells and the numbers in them, as spreadsheets in any locale save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import MAX_POINTS_BYTES
from keras_landmarks.io.text import plain, read_text

_SEPARATORS = "\t;|, "
_SAMPLE_ROWS = 200
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?([0-9]+([.,][0-9]+|\.)?|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?"
)
_MAYBE_THOUSANDS = re.compile(r"\D?[1-9]\d{0,2},\d{3}")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average"}


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def holds_a_point(self) -> bool:
        return sum(map(is_number, self.cells)) >= 3

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def read_rows(path: Path) -> list[Row]:
    """Returns the non-empty rows, split at whichever separator yields the most points."""
    text = read_text(path, MAX_POINTS_BYTES)
    if not text.strip():
        raise InputError(f"{path} is empty.")

    def fit(separator: str) -> tuple[int, int]:
        sample = list(itertools.islice(_split(path, text, separator, strict=False), _SAMPLE_ROWS))
        wide = 0 if separator == " " else sum(len(row.cells) >= 3 for row in sample)
        return sum(row.holds_a_point for row in sample), wide

    return list(_split(path, text, max(_SEPARATORS, key=fit), strict=True))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def read_coordinates(path: Path, rows: Sequence[Row], columns: Sequence[int]) -> np.ndarray:
    """Returns (rows, 3) coordinates, with NaN where all three cells are empty or NA."""
    if rows and plain(rows[-1].filled[0]) in _SUMMARIES:
        raise InputError(f"{path}, line {rows[-1].line}: a total is not a point. Remove the row.")
    return read_numbers(path, rows, columns, 3)


def read_numbers(path: Path, rows: Sequence[Row], columns: Sequence[int], rank: int) -> np.ndarray:
    """Returns (points, rank). Every `rank` columns of a row are one point."""
    places = list(itertools.product(rows, np.reshape(columns, (-1, rank)).tolist()))
    points, numbers = np.full((len(places), rank), np.nan), []
    for index, (row, own) in enumerate(places):
        cells = [row.cell(column) for column in own]
        if all(map(is_missing, cells)):
            continue
        if wrong := [cell for cell in cells if not is_number(cell)]:
            count, every = ("two", "both") if rank == 2 else ("three", "all three")
            raise InputError(
                f"{path}, line {row.line}: expected a coordinate, found {wrong[0][:40]!r}. Give "
                f"{count} plain numbers, or leave {every} empty for a point that is not placed."
            )
        numbers += [(row.line, cell) for cell in cells]
        points[index] = [float(c.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for c in cells]
    _refuse_ambiguous_commas(path, numbers)
    return points


def settings(rows: Iterable[Row]) -> dict[str, list[list[str]]]:
    """Parses `# name = a,b,c` lines. Maps each `plain` name to a list of values for each line."""
    found: dict[str, list[list[str]]] = {}
    for row in rows:
        name, _, values = "=".join(row.cells).lstrip("=").replace(":", "=").partition("=")
        if row.filled[:1] == ["#"]:  # The line was split at its spaces.
            name, _, values = values.partition("=")
        line = [value.strip() for value in re.split("[=,;\t]", values.strip("= "))]
        found.setdefault(plain(name), []).append(line)
    return found


def _split(path: Path, text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(reader.line_num, stripped)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Look for a stray quotation mark."
        ) from None


def _refuse_ambiguous_commas(path: Path, numbers: list[tuple[int, str]]) -> None:
    commas = [(line, cell) for line, cell in numbers if "," in cell]
    maybe_thousands = all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas)
    has_points = any("." in cell for _, cell in numbers)
    if commas and (has_points or (maybe_thousands and len(commas) < len(numbers))):
        line, cell = commas[0]
        raise InputError(
            f"{path}, line {line}: the comma in {cell!r} may mark decimals or thousands. Write "
            "every coordinate with a decimal point and no thousands separator."
        )
