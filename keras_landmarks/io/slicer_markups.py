"""3D Slicer's `.mrk.json`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_json
from keras_landmarks.io._text import json_label, json_point
from keras_landmarks.io._types import Landmarks, mm_per_unit, to_lps

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)
_NOT_PLACED = ("undefined", "preview", "missing")
#: The control points of these are handles, not landmarks.
_SHAPES = ("roi", "plane")


def parse_markups(path: Path, content: dict[str, Any], coordinate_system: str | None) -> Landmarks:
    """Joins the points of all markups in what `read_points_json` gave."""
    names, points = [], [np.empty((0, 3))]
    for markup in _objects(path, content, "markups"):
        if str(markup.get("type")).lower() in _SHAPES:
            continue
        controls = _objects(path, markup, "controlPoints")
        names += [json_label(path, control.get("label")) for control in controls]
        positions = np.reshape([_position(path, control) for control in controls], (-1, 3))
        # The format's default is LPS.
        stated = markup.get("coordinatesystem", coordinate_system or "LPS")
        positions = to_lps(path, positions, [str(stated or "")], coordinate_system)
        # A name, or a list of a code, its scheme and its meaning.
        unit = markup.get("coordinateunits") or "mm"
        points.append(positions * mm_per_unit(path, str(unit[0] if type(unit) is list else unit)))
    return Landmarks(names, np.concatenate(points))


def write_markups(path: Path, landmarks: Landmarks, descriptions: Sequence[str]) -> None:
    rows = zip(landmarks.names, landmarks.points_mm, landmarks.labelled, descriptions, strict=True)
    points = [
        {
            "id": str(number),
            "label": name,
            "description": description,
            "position": point.tolist() if placed else [0.0, 0.0, 0.0],
            "positionStatus": "defined" if placed else "undefined",
        }
        for number, (name, point, placed, description) in enumerate(rows, 1)
    ]
    markup = {
        "type": "Fiducial",
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        # The schema's default is locked, and these points are there to be corrected.
        "locked": False,
        "controlPoints": points,
    }
    write_json(path, {"@schema": _SCHEMA, "markups": [markup]})


def _objects(path: Path, parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = parent.get(key.lower(), [])
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError(f"{path} is not a Slicer markups file: {key} is not a list of objects.")
    return items


def _position(path: Path, control: dict[str, Any]) -> np.ndarray:
    # Slicer writes "" for the position of a point that was never placed.
    has_position = control.get("position") not in (None, "", [])
    default = "defined" if has_position else "undefined"
    status = str(control.get("positionstatus", default)).strip().lower()
    if status in _NOT_PLACED:
        return np.full(3, np.nan)
    if status != "defined":
        raise InputError(
            f"{path}: point {control.get('label')!r} has the positionStatus {status!r}. "
            f"Expected defined, {', '.join(_NOT_PLACED)}."
        )
    return json_point(path, control.get("label"), control.get("position"))
