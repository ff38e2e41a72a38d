"""The report sections of `predict`, and a scan's result file."""

from pathlib import Path

import numpy as np

from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks._tasks.findings import Row, Section, Table
from keras_landmarks._tasks.landmarks.checks.shapes import shape_size
from keras_landmarks._tasks.landmarks.pictures import galleries
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.scores import assumed_sides
from keras_landmarks._tasks.landmarks.specimens import Located, View
from keras_landmarks.io import Landmarks, write_landmarks

TO_LABEL_NEXT = 10
#: A specimen's doubt is the mean radius of this share of its points, the most doubtful ones.
DOUBTFUL_SHARE = 0.25


def write_markups(
    file: Path, located: Located, source: Path, data: LandmarksData
) -> tuple[list[str], np.ndarray]:
    """Returns the names and the points that the file holds."""
    descriptions = [
        f"score {score:.2f}, radius {radius:.3g} mm" if found else "not found"
        for score, radius, found in zip(located.scores, located.radius, located.found, strict=True)
    ]
    # Points are written in the scan's original orientation, so that they lie on it in Slicer.
    points_mm = index_to_mm(located.points, located.reorientation.T)
    points = Landmarks(located.names, np.where(located.found[:, None], points_mm, np.nan))
    write_landmarks(file, points, descriptions=descriptions)
    return points


def report(view: View, located: Located) -> list[Section]:
    tables = [_to_label_next(located), _doubts(located), *assumed_sides([located])]
    return [*tables, *galleries(view, located, None)]


def _to_label_next(located: Located) -> Table:
    # Relative to the specimen, so that a large one or a sharp photograph does not seem doubtful.
    size = shape_size(located.points) or 100.0
    shares = np.where(located.found, np.minimum(100 * located.radius / size, 100), 100)
    order = np.argsort(-shares, kind="stable")
    doubt = float(shares[order[: int(np.ceil(DOUBTFUL_SHARE * len(order)))]].mean())
    row: Row = [located.stem, doubt, ", ".join(located.names[index] for index in order[:3])]
    return Table(
        "Specimens to label next",
        ["specimen", "doubt (%)", "look first at"],
        [row],
        note="Correct these, add them to the training data, and train again. Doubt is the radius "
        "of the most doubtful quarter of the points, relative to the size of the shape. A point "
        "that was not found counts as 100.",
        bars="doubt (%)",
        most_rows=TO_LABEL_NEXT,
    )


def _doubts(located: Located) -> Table:
    missing = [name for name, found in zip(located.names, located.found, strict=True) if not found]
    widest = int(np.argmax(np.where(located.found, located.radius, -1)))
    doubtful = located.names[widest] if located.found.any() else ""
    radius, count = float(located.radius.mean()), int(located.found.sum())
    row: Row = [located.stem, radius, count, doubtful, ", ".join(missing)]
    heading = f"mean radius ({located.unit})"
    return Table(
        "Specimens",
        ["specimen", heading, "points found", "most doubtful", "not found"],
        [row],
        note="A point's radius is meant to hold the true point 9 times in 10. Points that were "
        "not found are written as missing.",
        bars=heading,
    )
