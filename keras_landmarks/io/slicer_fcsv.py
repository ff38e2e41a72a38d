"""3D Slicer's older `.fcsv`, from Slicer 3 on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_text
from keras_landmarks.io._cells import (
    Row,
    csv_text,
    is_number,
    read_coordinates,
    read_rows,
    settings,
)
from keras_landmarks.io._text import plain
from keras_landmarks.io._types import Landmarks, to_lps

_HEADER = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_COLUMNS = _HEADER.lower().split(",")
_SLICER_3_COLUMNS = ["label", "x", "y", "z", "sel", "vis"]
_SYSTEM_CODES = {"0": "RAS", "1": "LPS", "2": "IJK"}
#: Slicer 5 adds two values that its header does not name. The first is the point's status.
_UNDEFINED, _PREVIEW, _DEFINED, _MISSING = "0", "1", "2", "3"
_STATUS_NAMES = ("", "status", "positionstatus")
_FLAGS = {"0", "1", "0.0", "1.0", "true", "false", ""}


def read_fcsv(path: Path, coordinate_system: str | None) -> Landmarks:
    rows = read_rows(path)
    header = settings(row for row in rows if _is_comment(row))
    rows = [row for row in rows[_header_length(rows) :] if not _is_comment(row)]
    if not (header or rows):
        raise InputError(f"{path} is not a Slicer .fcsv file: it has no header and no points.")
    versioned = "markupsfiducialfileversion" in header
    is_slicer_3 = not versioned and any(name.startswith("fiduciallistfile") for name in header)
    layouts = {tuple(map(plain, line)) for line in header.get("columns", [])}
    if len(layouts) > 1:
        raise InputError(f"{path} has '# columns' lines that differ. Is it two files joined?")
    columns = list(layouts.pop()) if layouts else _SLICER_3_COLUMNS if is_slicer_3 else _COLUMNS
    if any(columns.count(name) != 1 for name in ("label", "x", "y", "z")):
        raise InputError(f"{path}: its '# columns' line must name label, x, y and z, once each.")
    for row in rows:
        _refuse_shifted_cells(path, row, columns)
    rows = [row for row in rows if not _is_title(row, columns)]
    points = read_coordinates(path, rows, [columns.index(axis) for axis in "xyz"])
    if _may_have_status(columns):
        points[[_is_unplaced(row) for row in rows]] = np.nan
    codes = [line[0] for line in header.get("coordinatesystem", [["RAS"]] if is_slicer_3 else [])]
    stated = [_SYSTEM_CODES.get(code.removesuffix(".0"), code) for code in codes]
    points = to_lps(path, points, stated, coordinate_system)
    return Landmarks([row.cells[columns.index("label")] for row in rows], points)


def write_fcsv(path: Path, landmarks: Landmarks, descriptions: Sequence[str]) -> None:
    header = (
        f"# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = {_HEADER}\n"
    )
    orientation_and_flags = [0, 0, 0, 1, 1, 1, 0]
    rows = []
    for index, point in enumerate(np.nan_to_num(landmarks.points_mm).tolist()):
        # Slicer reads a line at a time, even inside quotes.
        texts = [" ".join(text[index].splitlines()) for text in (landmarks.names, descriptions)]
        status = _DEFINED if landmarks.labelled[index] else _UNDEFINED
        rows.append([index + 1, *point, *orientation_and_flags, *texts, "", status, 0])
    write_text(path, header + csv_text(rows))


def _is_comment(row: Row) -> bool:
    return row.filled[0].startswith("#")


def _is_title(row: Row, columns: list[str]) -> bool:
    """Text alone in the place of the id, which a spreadsheet has padded to a point's length."""
    return columns[0] == "id" and row.filled == row.cells[:1] and not is_number(row.cells[0])


def _header_length(rows: list[Row]) -> int:
    """The header ends with the last comment before the first point. Titles may stand in it."""
    length = 0
    for index, row in enumerate(rows):
        if _is_comment(row):
            length = index + 1
        elif row.holds_a_point:
            break
    return length


def _may_have_status(columns: list[str]) -> bool:
    """Whether the 15th value is Slicer's own, and not a column that someone added."""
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
