"""Reading and writing landmarks, whatever their format."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import MAX_COORDINATE_MM
from keras_landmarks.io.points.csv_table import read_csv, write_csv
from keras_landmarks.io.points.mitk import read_mps
from keras_landmarks.io.points.slicer_fcsv import read_fcsv, write_fcsv
from keras_landmarks.io.points.slicer_markups import parse_markups, write_markups
from keras_landmarks.io.points.verse import is_verse, parse_verse
from keras_landmarks.io.scans.read_write import read_scan_header
from keras_landmarks.io.spatial_types import Landmarks, NotPointsError, Scan, ScanHeader
from keras_landmarks.io.text import read_points_json

#: Files with these extensions always hold points. The other extensions may hold anything.
CERTAIN_SUFFIXES = (".mrk.json", ".fcsv", ".mps")
POINTS_SUFFIXES = (*CERTAIN_SUFFIXES, ".json", ".csv", ".tsv")

_WRITERS = {".json": write_markups, ".fcsv": write_fcsv, ".csv": write_csv}


def read_landmarks(
    path: str | Path,
    *,
    scan: Scan | ScanHeader | str | Path | None = None,
    coordinate_system: str | None = None,
) -> Landmarks:
    """Reads Slicer's `.mrk.json` and `.fcsv`, MITK's `.mps`, VerSe centroids, or a CSV table.

    Points come in the file's order, in LPS millimetres, with NaN for one that is not placed.
    A point without a label is named by its position in the file, counting from 1.

    Args:
        path: The points file.
        scan: The scan at its full size, its header or its path. VerSe centroids need it, and it
            decides the unit of Slicer markups that state a unit other than millimetres.
        coordinate_system: "LPS" or "RAS", for a file that does not state its own.

    Raises:
        ValueError: The file is damaged, ambiguous or past a limit. The message names the cause.
    """
    path = Path(path)
    match path.suffix.lower():
        case ".json":
            names, points = _read_either_json(path, scan, coordinate_system)
        case ".fcsv":
            names, points = read_fcsv(path, coordinate_system)
        case ".mps":
            names, points = read_mps(path)
        case ".csv" | ".tsv" | ".txt":
            names, points = read_csv(path, coordinate_system)
        case _:
            raise InputError(f"{path} is not a points file: {', '.join(POINTS_SUFFIXES)}.")
    names = [unicodedata.normalize("NFC", name) for name in names]
    names = [name.strip() or str(number) for number, name in enumerate(names, 1)]
    return _checked(path, Landmarks(names, points))


def write_landmarks(
    path: str | Path, landmarks: Landmarks, *, descriptions: Sequence[str] | None = None
) -> None:
    """Writes `.mrk.json`, `.fcsv` or `.csv` in LPS, replacing the file if there is one.

    A point with NaN keeps its label, has no coordinates, and is marked as not placed.

    Args:
        path: Its extension chooses the format.
        landmarks: K names and (K, 3) points.
        descriptions: One text for each point, which Slicer shows beside its label.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_landmarks(f"{folder}/a.mrk.json", Landmarks(["nasion"], np.array([[1, 2, 3]])))
    ...     read_landmarks(f"{folder}/a.mrk.json").points_mm.tolist()
    [[1.0, 2.0, 3.0]]
    """
    path = Path(path)
    names, points = [str(name) for name in landmarks.names], np.array(landmarks.points_mm, float)
    descriptions = [""] * len(names) if descriptions is None else descriptions
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: a points file's name must end in .mrk.json, .fcsv or .csv.")
    if points.shape != (len(names), 3) or len(descriptions) != len(names):
        raise InputError(
            f"{path}: {len(names)} names need points of shape ({len(names)}, 3) and as many "
            f"descriptions. Received {points.shape} and {len(descriptions)}."
        )
    _WRITERS[path.suffix.lower()](path, _checked(path, Landmarks(names, points)), descriptions)


def _read_either_json(
    path: Path, scan: Scan | ScanHeader | str | Path | None, coordinate_system: str | None
) -> Landmarks:
    def grid() -> ScanHeader | None:
        header = read_scan_header(scan) if isinstance(scan, str | Path) else scan
        return None if header is None else ScanHeader(header.shape, header.affine)

    content = read_points_json(path)
    if isinstance(content, dict) and "markups" in content:
        return parse_markups(path, content, coordinate_system, grid)
    if not is_verse(content):
        raise NotPointsError(f"{path} holds neither Slicer markups nor VerSe centroids.")
    return parse_verse(path, content, grid())


def _checked(path: Path, landmarks: Landmarks) -> Landmarks:
    names, points = landmarks
    for index in np.flatnonzero((np.abs(points) > MAX_COORDINATE_MM).any(axis=1)):
        raise InputError(
            f"{path}: point {names[index]!r} is at {points[index].tolist()} mm, over a kilometre "
            "away. A spreadsheet may have dropped its decimal point."
        )
    return Landmarks(names, np.where(landmarks.labelled[:, None], points, np.nan))
