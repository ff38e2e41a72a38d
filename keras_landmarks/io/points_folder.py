"""Reads a folder of points files, or of TPS files, without the scans or the photographs."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note
from keras_landmarks.io.points.matching import match_by_name, refuse_differing_copies
from keras_landmarks.io.points.read_write import read_landmarks
from keras_landmarks.io.points.tps import TpsRecord
from keras_landmarks.io.scan_folders import (
    find_points,
    find_scans,
    pair_by_stem,
    points_stem,
    why_not_points,
)
from keras_landmarks.io.spatial_types import Landmarks
from keras_landmarks.io.tps_folders import find_tps, labelled_entries, read_entries


class Specimens(NamedTuple):
    """N specimens, whose points are LPS millimetres, or the pixels of TPS."""

    names: list[str]
    #: (N, K, D), NaN where a point is missing.
    points: np.ndarray
    stems: list[str]
    paths: list[Path]
    #: Each specimen as its file has it.
    stored: list[Landmarks] | list[TpsRecord]

    @property
    def scales(self) -> list[float | None]:
        return [x.scale if isinstance(x, TpsRecord) else 1.0 for x in self.stored]


def holds_points(path: Path) -> bool:
    files = find_points(path) if path.is_dir() else []
    return bool(find_tps(path)) or not all(map(why_not_points, files))


def read_specimens(path: Path, coordinate_system: str | None) -> Specimens:
    """`path` is a folder, or one TPS file. Points are matched by name, or in TPS by their order."""
    tps_files = find_tps(path)
    files = {} if tps_files == [path] else read_points_files(path, coordinate_system)
    if tps_files and files:
        raise InputError(
            f"{path} mixes the points of photographs ({tps_files[0].name}) with points in 3D "
            f"({next(iter(files)).name}). Give each kind a folder of its own."
        )
    if tps_files:
        return _from_tps(path, tps_files)
    names, points, _ = match_by_name(files)
    if not names:
        raise InputError(
            f"{path} holds no points: .mrk.json, .fcsv, .mps, VerSe, CSV or TPS files."
        )
    return Specimens(names, points, [*map(points_stem, files)], [*files], [*files.values()])


def _from_tps(folder: Path, files: list[Path]) -> Specimens:
    entries = [entry for file in files for entry in read_entries(file)]
    names, kept = labelled_entries(entries)
    if not kept:
        raise InputError(f"{folder} holds no points: none of its TPS records has one.")
    stems = [entry.specimen for entry in kept]
    if empty := sorted({entry.specimen for entry in entries} - set(stems)):
        note(f"Left out, as they have no point: {', '.join(empty)}.")
    records = [entry.record for entry in kept]
    points = np.array([record.points for record in records])
    return Specimens(names, points, stems, [entry.path for entry in kept], records)


def read_points_files(folder: Path, coordinate_system: str | None) -> dict[Path, Landmarks]:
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
