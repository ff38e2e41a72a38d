"""Reads and writes 3D Slicer's markups format, `.mrk.json`."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_json
from keras_landmarks._geometry.affines import depth_inside_mm, voxel_spacing
from keras_landmarks.io.problems import warn
from keras_landmarks.io.spatial_types import MM_PER_UNIT, Landmarks, ScanHeader, to_lps
from keras_landmarks.io.text import json_label, json_point

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)
#: In all of its formats, Slicer accepts these numbers in place of coordinate system names.
SYSTEM_CODES = {"0": "RAS", "1": "LPS", "2": "IJK"}
NOT_PLACED = ("undefined", "preview", "missing")
#: The control points of these markup types are editing handles, not landmarks.
_SHAPES = ("roi", "plane")
#: A unit conversion is wrong if it leaves all points within this share of the scan's size from 0.
_COLLAPSED = 0.02

Grid = Callable[[], ScanHeader | None]


def parse_markups(
    path: Path, content: dict[str, Any], coordinate_system: str | None, grid: Grid
) -> Landmarks:
    """Joins the points of all the markups in `content`, which comes from `read_points_json`."""
    version = re.search(r"markups-schema-v(\d+)\.", str(content.get("schema")))
    if version and version[1] != "1":
        raise InputError(f"{path} has markups schema {version[1]}, and only schema 1 is known.")
    names, points, units = [], [np.empty((0, 3))], []
    for markup in _objects(path, content, "markups"):
        if str(markup.get("type")).lower() in _SHAPES:
            warn(f"{path}: its {markup['type']} holds no landmarks, and is left out.")
            continue
        controls = _objects(path, markup, "controlPoints")
        names += [json_label(path, control.get("label")) for control in controls]
        positions = np.reshape([_position(path, control) for control in controls], (-1, 3))
        # The format's default is LPS.
        stated = json_label(path, markup.get("coordinatesystem", coordinate_system or "LPS"))
        points.append(
            to_lps(path, positions, [SYSTEM_CODES.get(stated, stated)], coordinate_system)
        )
        # The unit is either a name, or a list of a code, its coding scheme and its meaning.
        unit = markup.get("coordinateunits") or "mm"
        units += [str(unit[0] if type(unit) is list else unit).strip().lower()] * len(controls)
    points_mm = np.concatenate(points)
    for unit in sorted(set(units)):
        rows = np.array([other == unit for other in units])
        points_mm[rows] *= _scale(path, points_mm[rows], unit, grid)
    return Landmarks(names, points_mm)


def write_markups(path: Path, landmarks: Landmarks, descriptions: Sequence[str]) -> None:
    rows = zip(landmarks.names, landmarks.points_mm, landmarks.labelled, descriptions, strict=True)
    points = [
        {
            "id": str(number),
            "label": name,
            "description": description,
            # Empty as in Slicer, since many readers ignore the status and would use any numbers.
            "position": point.tolist() if placed else "",
            "positionStatus": "defined" if placed else "undefined",
        }
        for number, (name, point, placed, description) in enumerate(rows, 1)
    ]
    markup = {
        "type": "Fiducial",
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        # The schema locks points by default, but users must be able to correct these.
        "locked": False,
        "controlPoints": points,
    }
    write_json(path, {"@schema": _SCHEMA, "markups": [markup]})


def _scale(path: Path, points: np.ndarray, unit: str, grid: Grid) -> float:
    """Returns the factor to mm. Slicer's unit is only for display, but a script's may be real."""
    points, size = points[np.isfinite(points).all(axis=1)], MM_PER_UNIT.get(unit)
    if size == 1 or not len(points):
        return 1
    scan = None
    with suppress(InputError):  # A faulty scan is reported by the code that reads its voxels.
        scan = grid()
    if scan and _lie_on(points, scan):
        return 1
    if scan and size and _lie_on(points * size, scan):
        longest_side = (voxel_spacing(scan.affine) * scan.shape).max()
        if np.abs(points * size).max() > _COLLAPSED * longest_side:
            return size
    warn(
        f"{path} has the coordinateUnits {unit[:40]!r}, but Slicer writes its display unit there "
        "and never scales the numbers. They are read as written, as millimetres. "
        + (
            "They do not lie on their scan in either unit."
            if scan
            else "With their scan beside them (scan= in Python), the scan decides."
        )
    )
    return 1


def _lie_on(points_mm: np.ndarray, scan: ScanHeader) -> bool:
    depths = depth_inside_mm(points_mm, scan.shape, scan.affine)
    return bool(np.mean(depths >= -voxel_spacing(scan.affine).max()) > 0.5)


def _objects(path: Path, parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = parent.get(key.lower(), [])
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError(f"{path} is not a Slicer markups file: {key} is not a list of objects.")
    return items


def _position(path: Path, control: dict[str, Any]) -> np.ndarray:
    status = str(control.get("positionstatus", "defined")).strip().lower()
    if status not in ("defined", *NOT_PLACED):
        raise InputError(
            f"{path}: point {control.get('label')!r} has the positionStatus {status!r}. "
            f"Expected defined, {', '.join(NOT_PLACED)}."
        )
    # Like Slicer, treat a point without a position as not placed, whatever its status.
    if status in NOT_PLACED or control.get("position") in (None, "", []):
        return np.full(3, np.nan)
    return json_point(path, control.get("label"), control.get("position"))
