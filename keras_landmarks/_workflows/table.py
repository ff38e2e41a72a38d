"""Gathers a folder of points files into one table for statistics."""

import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import prepare_output
from keras_landmarks._progress import note
from keras_landmarks.io import Landmarks, read_landmarks
from keras_landmarks.io.points.matching import (
    coincident_points,
    match_by_name,
    refuse_differing_copies,
)
from keras_landmarks.io.points.specimen_tables import write_tps, write_wide_csv
from keras_landmarks.io.scan_folders import (
    find_points,
    find_scans,
    pair_by_stem,
    points_stem,
    why_not_points,
)


def table(folder: str | Path, output: str | Path, *, coordinate_system: str | None = None) -> Path:
    """Gathers the points files in `folder`, as they are now, into a `.csv` or `.tps` file.

    Coordinates are LPS millimetres. Landmarks are matched by name.

    Args:
        folder: One points file a specimen, named after it.
        output: Must not exist yet.
        coordinate_system: "LPS" or "RAS", for files that do not state their own.
    """
    folder, output = Path(folder), Path(output)
    if output.suffix.lower() not in (".csv", ".tps"):
        raise InputError(f"{output}: the table's name must end in .csv or .tps.")
    prepare_output(output)
    files = _read_folder(folder, coordinate_system)
    names, points, _ = match_by_name(files)
    if not names:
        raise InputError(f"{folder} holds no points: .mrk.json, .fcsv, .mps, VerSe or CSV files.")
    specimens = [points_stem(path) for path in files]
    if output.suffix.lower() == ".csv":
        write_wide_csv(output, specimens, names, points)
    else:
        write_tps(output, specimens, points)
        note(f"TPS keeps no landmark names. Their order is: {', '.join(names)}.")
    for (path, landmarks), missing in zip(files.items(), np.isnan(points[..., 0]), strict=True):
        if not landmarks.names:
            note(f"{path} holds no points, only a header.")
        elif missing.any():
            note(f"{points_stem(path)} lacks {', '.join(np.array(names)[missing])}.")
        if doubt := coincident_points(landmarks):
            warnings.warn(f"{path}: {doubt}", stacklevel=2)
    note(f"Wrote {output}. Specimens: {len(specimens)}. Landmarks: {len(names)}, in LPS mm.")
    return output


def _read_folder(folder: Path, coordinate_system: str | None) -> dict[Path, Landmarks]:
    paths = []
    for path in find_points(folder):
        if reason := why_not_points(path):
            note(f"Left out: {reason}")
        else:
            paths.append(path)
    # The scan gives VerSe centroids their grid, and settles the unit of Slicer markups.
    pairs = pair_by_stem(find_scans(folder), paths)
    scans = {path: scan for scan, paired in pairs.items() for path in paired}
    by_specimen: dict[str, dict[Path, Landmarks]] = defaultdict(dict)
    for path in paths:
        landmarks = read_landmarks(path, scan=scans.get(path), coordinate_system=coordinate_system)
        by_specimen[points_stem(path)][path] = landmarks
    for copies in by_specimen.values():
        refuse_differing_copies(copies)
    return dict(next(iter(copies.items())) for copies in by_specimen.values())
