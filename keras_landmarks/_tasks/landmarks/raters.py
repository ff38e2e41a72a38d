"""Compares two folders of points, as of two raters or of one rater on two days."""

from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note
from keras_landmarks._tasks.landmarks.examples import listing
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.scores import Scored, summarise
from keras_landmarks._tasks.landmarks.specimens import Located
from keras_landmarks._tasks.task import Evaluation
from keras_landmarks.io import Landmarks
from keras_landmarks.io.points.matching import match_by_name
from keras_landmarks.io.points_folder import Specimens, read_specimens
from keras_landmarks.io.scan_folders import folded


def compare_raters(folder: Path, data: LandmarksData) -> Evaluation:
    """Specimens are paired by stem. One that is labelled twice in `data` is compared twice."""
    place = data.points or data.path
    second, first = (read_specimens(path, data.coordinate_system) for path in (folder, place))
    points = _in_order_of(first, second, f"{folder} and {place}")
    rows: dict[str, list[int]] = {}
    for row, stem in enumerate(second.stems):
        rows.setdefault(folded(stem), []).append(row)
    results, unknown = [], np.full(len(first.names), np.nan)
    for stem, labels, scale in zip(first.stems, first.points, first.scales, strict=True):
        if own := rows.get(folded(stem)):
            row = own.pop(0) if len(own) > 1 else own[0]
            found = np.isfinite(points[row, :, 0])
            located = Located(stem, first.names, points[row], found, unknown, unknown)
            results.append(Scored(located, labels, scale or second.scales[row]))
    if not any(np.isfinite(x.located.points + x.labels).any() for x in results):
        raise InputError(
            f"{folder} and {place} have no point in common. The first has the specimens "
            f"{listing(second.stems, 3)} with the landmarks {listing(second.names, 3)}, and the "
            f"second has {listing(first.stems, 3)} with {listing(first.names, 3)}."
        )
    both = {folded(result.located.stem) for result in results}
    if alone := [stem for stem in first.stems + second.stems if folded(stem) not in both]:
        note(f"In only one of the folders, and not scored ({len(alone)}): {listing(alone, 20)}")
    return summarise(results)


def _in_order_of(first: Specimens, second: Specimens, both: str) -> np.ndarray:
    if first.points.shape[2] != second.points.shape[2]:
        raise InputError(f"Of {both}, one holds the points of photographs, and one points in 3D.")
    if first.points.shape[2] == 3:
        pairs = zip(second.paths, second.stored, strict=True)
        files = {path: own for path, own in pairs if isinstance(own, Landmarks)}
        return match_by_name(files, first.names)[1]
    if first.names != second.names:
        raise InputError(
            f"{both} have {len(second.names)} and {len(first.names)} points a specimen, or other "
            "curves. TPS matches points by their order, so both need the same."
        )
    return second.points
