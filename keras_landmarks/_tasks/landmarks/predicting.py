"""The result file and the report sections of `predict`."""

from pathlib import Path

import numpy as np

from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks._tasks.findings import Row, Section, Table
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS
from keras_landmarks._tasks.landmarks.locating import Located, locate
from keras_landmarks._tasks.landmarks.metadata import LandmarksPredictor
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.scores import assumed_sides, pictures
from keras_landmarks.io import Landmarks, write_landmarks

RESULT_SUFFIX = ".mrk.json"


def predict_scan(
    predictor: LandmarksPredictor, source: Path, folder: Path, data: LandmarksData
) -> list[Section]:
    stem = SCAN_KINDS.stem(source)
    scan, located = locate(predictor, source, data)
    descriptions = [
        f"score {score:.2f}, radius {radius:.3g} mm" if found else "not found"
        for score, radius, found in zip(
            located.scores, located.radius_mm, located.found, strict=True
        )
    ]
    # Points are written in the scan's original orientation, so that they lie on it in Slicer.
    points_mm = index_to_mm(located.points_mm, located.reorientation.T)
    points = Landmarks(located.names, np.where(located.found[:, None], points_mm, np.nan))
    write_landmarks(folder / (stem + RESULT_SUFFIX), points, descriptions=descriptions)
    gallery = pictures(stem, scan, located, None)
    return [_doubts(stem, located), *assumed_sides({stem: located}), gallery]


def _doubts(stem: str, located: Located) -> Table:
    missing = [name for name, found in zip(located.names, located.found, strict=True) if not found]
    widest = int(np.argmax(np.where(located.found, located.radius_mm, -1)))
    doubtful = located.names[widest] if located.found.any() else ""
    radius, count = float(located.radius_mm.mean()), int(located.found.sum())
    row: Row = [stem, radius, count, doubtful, ", ".join(missing)]
    return Table(
        "Scans",
        ["scan", "mean radius (mm)", "points found", "most doubtful", "not found"],
        [row],
        note="A point's radius is meant to hold the true point 9 times in 10. Points that were "
        "not found are written as not placed.",
        bars="mean radius (mm)",
    )
