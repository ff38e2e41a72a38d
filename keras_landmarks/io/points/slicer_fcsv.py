"""Reads and writes 3D Slicer's older `.fcsv` format. Files from Slicer 3 onwards are read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_text
from keras_landmarks.io.points.cells import Row, is_number, read_coordinates, read_rows, settings
from keras_landmarks.io.points.csv_text import csv_text, from_text_cell
from keras_landmarks.io.points.slicer_markups import SYSTEM_CODES
from keras_landmarks.io.problems import warn
from keras_landmarks.io.spatial_types import Landmarks, to_lps
from keras_landmarks.io.text import plain

_HEADER = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_COLUMNS = _HEADER.lower().split(",")
_SLICER_3_COLUMNS = ["label", "x", "y", "z", "sel", "vis"]
_SYNONYMS = {"name": "label", "description": "desc"}
#: Slicer 5 adds two values that its header does not name. The first is the point's status.
_STATUSES = _UNDEFINED, _PREVIEW, _DEFINED, _MISSING = "0", "1", "2", "3"
_STATUS_NAMES = ("", "status", "positionstatus")
_FLAGS = {"0", "1", "0.0", "1.0", "true", "false", ""}


def read_fcsv(path: Path, coordinate_system: str | None) -> Landmarks:
    rows = read_rows(path)
    header = settings(row for row in rows if _is_comment(row))
    rows = _rejoined([row for row in rows[_header_length(rows) :] if not _is_comment(row)])
    if not (header or rows):
        raise InputError(f"{path} is not a Slicer .fcsv file: it has no header and no points.")
    versioned = "markupsfiducialfileversion" in header
    is_slicer_3 = not versioned and any(name.startswith("fiduciallistfile") for name in header)
    layouts = {tuple(map(plain, line)) for line in header.get("columns", [])}
    if len(layouts) > 1:
        raise InputError(f"{path} has '# columns' lines that differ. Is it two files joined?")
    # Slicer reads any file without a version in Slicer 3's layout.
    is_short = not versioned and all(len(row.filled) <= len(_SLICER_3_COLUMNS) for row in rows)
    columns = _SLICER_3_COLUMNS if is_slicer_3 or is_short else _COLUMNS
    if layouts:
        columns = list(layouts.pop())
        columns = [x if _SYNONYMS.get(x) in columns else _SYNONYMS.get(x, x) for x in columns]
    if any(columns.count(name) != 1 for name in ("label", "x", "y", "z")):
        raise InputError(f"{path}: its '# columns' line must name label, x, y and z, once each.")
    for row in rows:
        _refuse_shifted_cells(path, row, columns)
    rows = [row for row in rows if not _is_title(row, columns)]
    points = read_coordinates(path, rows, [columns.index(axis) for axis in "xyz"])
    if _may_have_status(columns):
        points[[_is_unplaced(row) for row in rows]] = np.nan
    codes = [line[0] for line in header.get("coordinatesystem", [["RAS"]] if is_slicer_3 else [])]
    stated = [SYSTEM_CODES.get(code.removesuffix(".0"), code) for code in codes]
    if rows:
        points = to_lps(path, points, stated, coordinate_system)
    for count, *_ in header.get("numpoints", []):
        if count.isdecimal() and float(count) > len(rows):
            warn(f"{path} has numPoints = {count}, but {len(rows)} points. Is it truncated?")
    return Landmarks([from_text_cell(row.cells[columns.index("label")]) for row in rows], points)


def write_fcsv(path: Path, landmarks: Landmarks, descriptions: Sequence[str]) -> None:
    header = (
        f"# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = {_HEADER}\n"
    )
    orientation_and_flags = [0, 0, 0, 1, 1, 1, 0]
    rows, placed = [], landmarks.labelled
    for index, point in enumerate(landmarks.points_mm.tolist()):
        # Slicer ends a row at any line break, even inside quotes.
        texts = [" ".join(text[index].splitlines()) for text in (landmarks.names, descriptions)]
        cells, status = (point, _DEFINED) if placed[index] else ([""] * 3, _UNDEFINED)
        rows.append([index + 1, *cells, *orientation_and_flags, *texts, "", status, 0])
    write_text(path, header + csv_text(rows))


def _is_comment(row: Row) -> bool:
    return row.filled[0].startswith("#")


def _rejoined(rows: list[Row]) -> list[Row]:
    """Rejoins the rows that Slicer breaks before their status, as in `label,,\\r,2,0`.

    Slicer keeps a Windows file's carriage return in the last value, then appends two more values.
    """
    whole: list[Row] = []
    for row in rows:
        status, *rest = row.filled
        is_tail = not row.cells[0] and status in _STATUSES and rest in ([], ["0"], ["1"])
        if is_tail and whole and not any(whole[-1].cells[len(_COLUMNS) :]):
            start = whole.pop()
            row = Row(start.line, [*map(start.cell, range(len(_COLUMNS))), *row.filled])
        whole.append(row)
    return whole


def _is_title(row: Row, columns: list[str]) -> bool:
    """A title is text in the id column only, which a spreadsheet has padded with empty cells."""
    return columns[0] == "id" and row.filled == row.cells[:1] and not is_number(row.cells[0])


def _header_length(rows: list[Row]) -> int:
    """The header ends with the last comment before the first point, and may include titles."""
    length = 0
    for index, row in enumerate(rows):
        if _is_comment(row):
            length = index + 1
        elif row.holds_a_point:
            break
    return length


def _may_have_status(columns: list[str]) -> bool:
    """Whether the 15th column is Slicer's point status, rather than one that someone added."""
    usual, extra = columns[: len(_COLUMNS)], columns[len(_COLUMNS) :]
    return usual == _COLUMNS and (not extra or extra[0] in _STATUS_NAMES)


def _is_unplaced(row: Row) -> bool:
    status, made_automatically = row.cell(len(_COLUMNS)), row.cell(len(_COLUMNS) + 1)
    is_slicers = made_automatically.lower() in _FLAGS
    return is_slicers and status.removesuffix(".0") in (_UNDEFINED, _PREVIEW, _MISSING)


def _refuse_shifted_cells(path: Path, row: Row, columns: list[str]) -> None:
    if len(row.cells) <= max(columns.index(name) for name in ("label", "x", "y", "z")):
        raise InputError(
            f"{path}, line {row.line}: too few values ({len(row.cells)} of {len(columns)}). "
            "The file is truncated, or the line is not a point."
        )
    if not any(row.cells[len(columns) :]):
        return
    # Decimal commas without quotes push digits into the columns that follow the coordinates.
    cells = dict(zip(columns, row.cells, strict=False))
    whole_axis = [cells.get(name, "") for name in ("ox", "oy", "oz")]
    too_long = any(cell.isdecimal() and cell not in _FLAGS for cell in whole_axis)
    if too_long or any(
        cells.get(name, "").lower() not in _FLAGS for name in ("vis", "sel", "lock")
    ):
        raise InputError(
            f"{path}, line {row.line}: its {len(row.cells)} values do not line up with the "
            f"{len(columns)} columns. Look for decimal commas, or a comma in a label."
        )
