"""Reads and writes tables with one point in each row, such as Slicer's control point table."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_text
from keras_landmarks.io.points.cells import (
    Row,
    is_missing,
    is_number,
    read_coordinates,
    read_rows,
    settings,
)
from keras_landmarks.io.points.csv_text import csv_text, from_text_cell
from keras_landmarks.io.points.slicer_markups import NOT_PLACED, SYSTEM_CODES
from keras_landmarks.io.problems import warn
from keras_landmarks.io.spatial_types import (
    MM_PER_UNIT,
    Landmarks,
    NotPointsError,
    mm_per_unit,
    to_lps,
)
from keras_landmarks.io.text import plain

#: The letters of the three coordinate columns, and the coordinate system that they imply.
_AXES = {"lps": "LPS", "ras": "RAS", "xyz": ""}
_AXIS_HEADING = re.compile(r"([a-z])(?:[\W_]+(\w+)\W*)?")
_LABELS = (
    "label", "labels", "name", "names", "landmark", "landmarks", "landmarkname", "pointname",
    "lm", "point", "id", "landmarkid", "pointid", "index", "number", "no",
)  # fmt: skip
_SPECIMENS = (
    "specimen", "specimenid", "scan", "scanid", "subject", "subjectid", "patient", "patientid",
    "file", "filename",
)  # fmt: skip
#: Headings of columns that separate several sets of points within one file.
_SETS = ("t", "time", "timepoint", "frame", "rater", "observer", "repeat", "replicate")
_SYSTEMS = ("coordinatesystem", "coordsystem", "coordsys")
_UNITS = ("unit", "units", "coordinateunits")
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
#: The headings of yes-or-no columns, and the answer that means that a point is placed.
_PLACED_IF = {"defined": True, "placed": True, "found": True, "missing": False}
_STATUSES = ("status", "positionstatus", *_PLACED_IF)
_SYSTEM_WORD = re.compile(r"(?<![A-Za-z])(LPS|RAS)(?![A-Za-z])")
_GRID_WORDS = ("voxel", "voxels", "pixel", "pixels", "px", "ijk")


def read_csv(path: Path, coordinate_system: str | None) -> Landmarks:
    rows = read_rows(path)
    remarks, header, rows = _split_at_header(path, rows)
    headings = [plain(cell) for cell in header.cells]
    axes, columns, units = _coordinate_columns(path, header)
    _refuse_ragged(path, rows, header, max(columns))

    def column(*names: str) -> list[str]:
        found = next((headings.index(name) for name in names if name in headings), None)
        return [] if found is None else [row.cell(found) for row in rows]

    if len(set(column(*_SPECIMENS)) - {""}) > 1:
        raise NotPointsError(f"{path} holds several specimens. Give each a points file.")

    def stated(*names: str) -> list[str]:
        """Returns the values of a column with one of these names, and of `# name = value` lines."""
        lines = [line[0] for name in names for line in settings(remarks).get(name, [])]
        return [value for value in [*column(*names), *lines] if not is_missing(value)]

    if not rows:
        return Landmarks([], np.empty((0, 3)))
    in_headings = [unit for unit in units if unit in _AXES]
    units = ["" if unit in _AXES else unit for unit in units]
    points = read_coordinates(path, rows, columns) * _scales(path, units, stated(*_UNITS))
    points[_unplaced(path, rows, headings)] = np.nan
    labels = column(*_LABELS) or _unnamed_labels(path, header, columns, rows)
    systems = [SYSTEM_CODES.get(system, system) for system in stated(*_SYSTEMS)]
    systems += [_AXES[axes], *in_headings, *_system_columns(header, rows).values()]
    points = to_lps(path, points, systems, coordinate_system)
    _check_titles(
        path,
        remarks,
        system=None if any(systems) else coordinate_system,
        states_unit=any([*units, *stated(*_UNITS)]),
    )
    return Landmarks([from_text_cell(label) for label in labels], points)


def write_csv(path: Path, landmarks: Landmarks, descriptions: Sequence[str]) -> None:
    """Writes Slicer's table layout, whose column names state the coordinate system."""
    rows = zip(landmarks.names, landmarks.points_mm, landmarks.labelled, descriptions, strict=True)
    table = [
        [name, *(point if placed else [""] * 3), int(placed), text]
        for name, point, placed, text in rows
    ]
    write_text(path, csv_text([["label", "l", "p", "s", "defined", "description"], *table]))


def _axis_headings(row: Row) -> list[tuple[str, str]]:
    """Returns each cell's axis letter and unit, as in `X (mm)`. Either may be empty."""
    matches = (_AXIS_HEADING.fullmatch(cell.lower().lstrip("# ")) for cell in row.cells)
    return [(match[1], match[2] or "") if match else ("", "") for match in matches]


def _named_axes(row: Row) -> list[str]:
    letters = {letter for letter, _ in _axis_headings(row)}
    return [axes for axes in _AXES if letters >= set(axes)]


def _split_at_header(path: Path, rows: list[Row]) -> tuple[list[Row], Row, list[Row]]:
    """Returns the titles and comments, the header (made up if there is none) and the points."""
    for index, header in enumerate(rows):
        if _named_axes(header):
            below = [row for row in rows[index + 1 :] if row.cells != header.cells]
            remarks = rows[:index] + [row for row in below if _is_comment(row)]
            below = [row for row in below if not _is_comment(row)]
            # NumPy starts a header with "# ", which is not a column.
            if header.cells[0] == "#" and all(len(x.cells) < len(header.cells) for x in below):
                header = Row(header.line, header.cells[1:])
            return remarks, header, below
    comments = [row for row in rows if _is_comment(row)]
    rows = [row for row in rows if not _is_comment(row)]
    firsts = [row.cells[0] for row in rows]
    widths = {len(row.cells) for row in rows}
    if all(is_number(cell) or is_missing(cell) for row in rows for cell in row.cells[-3:]):
        if widths == {3}:
            return comments, Row(0, ["x", "y", "z"]), rows
        # Four numbers are a label and a point only if the first column counts upwards.
        counting = all(map(str.isdecimal, firsts)) and sorted(set(firsts), key=float) == firsts
        if widths == {4} and (counting or not all(map(is_number, firsts))):
            return comments, Row(0, ["label", "x", "y", "z"]), rows
    raise NotPointsError(
        f"{path} has no header that names the coordinates. Give it the columns label, x, y, z."
    )


def _is_comment(row: Row) -> bool:
    is_label = row.filled[0][1:].isdecimal() and len(row.cells) > 3  # An unplaced point, "#7".
    return row.filled[0].startswith("#") and not (row.holds_a_point or is_label)


def _coordinate_columns(path: Path, header: Row) -> tuple[str, list[int], list[str]]:
    axes, headings = _named_axes(header)[0], _axis_headings(header)
    columns = []
    for axis in axes:
        found = [i for i, (letter, unit) in enumerate(headings) if letter == axis]
        lengths = [i for i in found if (headings[i][1] or "mm") in (*MM_PER_UNIT, "lps", "ras")]
        if len(lengths) != 1:
            raise InputError(
                f"{path}, line {header.line}: expected one column {axis} in millimetres, found "
                f"{', '.join(repr(header.cells[i]) for i in found)}."
            )
        columns += lengths
    return axes, columns, [headings[column][1] for column in columns]


def _scales(path: Path, in_headings: list[str], elsewhere: list[str]) -> list[float]:
    """Returns the millimetres per unit along each axis."""
    scales = []
    for heading in in_headings:
        units = sorted({heading, *elsewhere} - {""}) or ["mm"]
        if len({mm_per_unit(path, unit) for unit in units}) > 1:
            raise InputError(f"{path} states more than one unit: {', '.join(units)}.")
        scales.append(mm_per_unit(path, units[0]))
    return scales


def _system_columns(header: Row, rows: list[Row]) -> dict[int, str]:
    """Finds the columns that hold LPS or RAS throughout, under any heading, such as `space`."""
    values: dict[int, set[str]] = {}
    for row in rows:
        for index, cell in enumerate(row.cells):
            if cell:
                values.setdefault(index, set()).add(cell.upper())
    return {
        index: min(own)
        for index, own in values.items()
        if own in ({"LPS"}, {"RAS"}) and plain(header.cell(index)) not in (*_LABELS, *_SPECIMENS)
    }


def _unplaced(path: Path, rows: list[Row], headings: list[str]) -> np.ndarray:
    """Marks the rows that a status column, such as Slicer's `defined`, says are not placed."""
    unplaced = np.zeros(len(rows), bool)
    for heading in (heading for heading in _STATUSES if heading in headings):
        column = headings.index(heading)
        for index, row in enumerate(rows):
            word = row.cell(column).lower().removesuffix(".0")
            if heading == "status":
                unplaced[index] |= word in NOT_PLACED
            elif heading == "positionstatus":
                unplaced[index] |= word not in ("defined", "2", "")
            elif word in _TRUTH:
                unplaced[index] |= _TRUTH[word] != _PLACED_IF[heading]
            elif word or heading == "defined":
                raise InputError(
                    f"{path}, line {row.line}: {heading} is 0 or 1, not {row.cell(column)!r}."
                )
    return unplaced


def _check_titles(path: Path, remarks: list[Row], *, system: str | None, states_unit: bool) -> None:
    """Warns if a title mentions another coordinate system or unit. Free text never sets them."""
    for row in remarks:
        text = " ".join(row.filled)
        systems, words = set(_SYSTEM_WORD.findall(text)), set(re.findall(r"\w+", text.lower()))
        units = {x for x in words if x in _GRID_WORDS or (MM_PER_UNIT.get(x, 1) != 1 and x != "m")}
        if system and systems and system.upper() not in systems:
            said, read, line = systems.pop(), system.upper(), "# CoordinateSystem = "
        elif units and not (states_unit or words & {"mm", "size", "spacing"}):
            said, read, line = min(units), "millimetres", "# Units = "
        else:
            continue
        warn(
            f"{path}, line {row.line} mentions {said}, but the points are read as {read}. "
            f"A line '{line}...' above the header settles it."
        )


def _refuse_ragged(path: Path, rows: list[Row], header: Row, last_coordinate: int) -> None:
    named = max(index for index, cell in enumerate(header.cells) if cell) + 1
    for row in rows:
        beyond = [cell for cell in row.cells[named:] if cell]
        # A note beside the table is harmless, but a number there may be half of a coordinate.
        if len(row.cells) <= last_coordinate or (
            beyond and (len(row.cells) > len(header.cells) or any(map(is_number, beyond)))
        ):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} values under {named} columns. Look for "
                "decimal commas, a comma in a label, or a line that is not a point."
            )


def _unnamed_labels(path: Path, header: Row, coordinates: list[int], rows: list[Row]) -> list[str]:
    """Takes labels from the column before the coordinates, as R and pandas write them, if any."""
    headings = [plain(cell) for cell in header.cells]
    for index in (headings.index(heading) for heading in _SETS if heading in headings):
        if len({row.cell(index) for row in rows}) > 1:
            raise InputError(
                f"{path} holds a set of points for each {header.cells[index]}. Keep one set."
            )
    known = (*_STATUSES, *_SETS, *_SPECIMENS, *_SYSTEMS, *_UNITS)
    others = {i for i, heading in enumerate(headings) if heading not in known}
    others -= {*coordinates, *_system_columns(header, rows)}
    before = [i for i in others if i < min(coordinates) and any(row.cell(i) for row in rows)]
    if len(before) == 1:
        return [row.cell(before[0]) for row in rows]
    texts = (x for row in rows for i, x in enumerate(row.cells) if i in others and headings[i])
    if before or any(text and not is_number(text) for text in texts):
        raise InputError(f"{path}: name the column that holds the landmarks' names 'label'.")
    return [""] * len(rows)
