"""A folder of scans and their points files, paired by stem and matched by landmark name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, field_validator

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import axis_directions, index_to_mm
from keras_landmarks._tasks.landmarks.orientation import ORIENTATIONS, reorientation_for
from keras_landmarks._tasks.recipe import DataSettings
from keras_landmarks.io import Landmarks, ScanHeader, read_landmarks
from keras_landmarks.io.points.matching import match_by_name, refuse_differing_copies
from keras_landmarks.io.scan_folders import (
    find_points,
    find_scans,
    holds_scans,
    pair_by_stem,
    points_folders,
    scan_stem,
    why_not_points,
)
from keras_landmarks.io.scans.placement import ORIENTATION_FORM
from keras_landmarks.io.scans.read_write import open_scan

__all__ = [
    "Case",
    "LabelledScans",
    "LandmarksData",
    "find_scans",
    "holds_scans",
    "load_labelled",
    "scan_stem",
]


class LandmarksData(DataSettings):
    #: The folder of the points files, if they do not lie beside the scans.
    points: Path | None = None
    #: For points files that do not state their own.
    coordinate_system: Literal["LPS", "RAS"] | None = None
    #: For scans that state no voxel size: millimetres between columns, rows and slices.
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    #: For scans that state no orientation: the sides that their axes run towards, such as "RAS".
    orientation: str | None = None

    @field_validator("coordinate_system", "orientation", mode="before")
    @classmethod
    def _any_letter_case(cls, value: Any) -> Any:
        return value.strip().upper() if isinstance(value, str) else value

    @field_validator("orientation")
    @classmethod
    def _three_sides(cls, value: str | None) -> str | None:
        if value is not None and axis_directions(value) is None:
            raise ValueError(f"give {ORIENTATION_FORM}")
        return value

    @field_validator("spacing", mode="before")
    @classmethod
    def _one_or_three_numbers(cls, value: Any) -> Any:
        if value is None:
            return None
        numbers = re.split(r"\s*[,x\s]\s*", value.strip()) if isinstance(value, str) else value
        numbers = np.ravel(np.array(numbers, object)).tolist()
        if len(numbers) not in (1, 3) or any(isinstance(number, bool) for number in numbers):
            raise ValueError("give one or three sizes in mm, like 0.05 or 0.5,0.5,2")
        return numbers * (3 // len(numbers))


@dataclass(frozen=True)
class Case:
    scan_path: Path
    points_path: Path
    #: (K, 3), NaN where the file lacks a landmark or has not placed it. Turned with the scan.
    points_mm: np.ndarray


@dataclass(frozen=True)
class LabelledScans:
    names: list[str]
    cases: list[Case]
    #: Scans with no points file, or with none of the landmarks placed.
    unlabelled: list[Path]


def load_labelled(
    data: LandmarksData,
    names: Sequence[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> LabelledScans:
    """Reads the points but no voxels. They follow a model's `names` and `metadata`, if given."""
    pairs, _ = pair_files(data)
    read = {
        scan: read_points(data, scan, files, metadata) for scan, files in pairs.items() if files
    }
    labelled = gather(pairs, read, names)
    if not labelled.cases and names and read:
        scan, landmarks = next(iter(read.items()))
        raise InputError(
            f"No scan in {data.path} has any of the model's landmarks ({listing(names)}) placed. "
            f"{pairs[scan][0]} has {listing(landmarks.names)}."
        )
    if not labelled.cases:
        raise InputError(no_labelled_scan(data, len(pairs)))
    return labelled


def pair_files(data: LandmarksData) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each scan's points files, and the points files that have no scan."""
    scans = find_scans(data.path)
    is_one_scan = scans == [data.path]
    beside = data.path.resolve().parent if is_one_scan else data.path
    files = find_points(data.points or beside)
    folders = {folder for scan in scans for folder in points_folders(scan, data.path, data.points)}
    further = [
        path
        for folder in sorted(folders)
        if not folder.samefile(data.points or beside)
        for path in find_points(folder)
    ]
    pairs = {scan: _likeliest(own) for scan, own in pair_by_stem(scans, files + further).items()}
    owners: dict[Path, Path] = {}
    for scan, paired in pairs.items():
        for path in paired:
            if owners.setdefault(path, scan) != scan:
                raise InputError(
                    f"{path} fits two scans, {owners[path].name} and {scan.name}. Remove one."
                )
    strays = [path for path in files if not (is_one_scan or path in owners or why_not_points(path))]
    return pairs, strays


def read_points(
    data: LandmarksData,
    scan: Path,
    files: Sequence[Path],
    metadata: Mapping[str, Any] | None = None,
) -> Landmarks:
    """The points of one scan. Several files are allowed if they agree, as saved copies do."""
    # Few points files need the scan's grid, so its header is left unread where it can be.
    grid: Path | ScanHeader = scan
    turn, system = np.eye(4), data.coordinate_system
    if data.spacing or data.orientation or ORIENTATIONS in (metadata or {}):
        stored = open_scan(scan, data.spacing)
        grid = ScanHeader(stored.shape, stored.affine)
        turn = reorientation_for(scan, stored, data.orientation, metadata or {})
    read = {path: read_landmarks(path, scan=grid, coordinate_system=system) for path in files}
    refuse_differing_copies(read)
    names, points_mm = read[files[0]]
    return Landmarks(names, index_to_mm(points_mm, turn))


def gather(
    pairs: Mapping[Path, Sequence[Path]],
    read: Mapping[Path, Landmarks],
    names: Sequence[str] | None = None,
) -> LabelledScans:
    """Lines up the points in `read`, which is keyed by scan."""
    scans = [scan for scan, landmarks in read.items() if landmarks.labelled.any()]
    found_names, points, _ = match_by_name({pairs[scan][0]: read[scan] for scan in scans}, names)
    cases = {
        scan: Case(scan, pairs[scan][0], points_mm)
        for scan, points_mm in zip(scans, points, strict=True)
        if np.isfinite(points_mm).any()
    }
    return LabelledScans(found_names, list(cases.values()), [s for s in pairs if s not in cases])


def no_labelled_scan(data: LandmarksData, scan_count: int) -> str:
    if not scan_count:
        return f"{data.path} holds no scans: NIfTI, NRRD, MHA, TIFF stacks, or folders of slices."
    place = f"in {data.points}" if data.points else "beside it, or in the folder given by --points"
    return (
        f"{data.path} holds no labelled scan, only {scan_count} without points. Each needs a "
        f"points file of the same stem (A.mrk.json for A.nii.gz) {place}."
    )


def listing(names: Sequence[object], limit: int = 6) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more


def _likeliest(files: list[Path]) -> list[Path]:
    """Drops a scan's notes. A lone table is kept, so that reading it explains what it lacks."""
    points = [path for path in files if not why_not_points(path)]
    return points or [path for path in files if path.suffix.lower() != ".json"]


def labelled_in(cases: Sequence[Case]) -> np.ndarray:
    """(K,) whether any of the scans has each landmark."""
    return np.asarray(np.isfinite([case.points_mm for case in cases]).all(2).any(0))
