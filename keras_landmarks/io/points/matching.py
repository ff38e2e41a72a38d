"""Matches the landmarks of several files by name, so that they can share one array."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.points.label_keys import folded, label_keys
from keras_landmarks.io.spatial_types import Landmarks

_ENDING = re.compile(r"(\.mrk)?\.\w+$", re.IGNORECASE)
_SAME_POINT_MM = 1e-3


def match_by_name(
    files: Mapping[Path, Landmarks], names: Sequence[str] | None = None
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Returns K names, points of shape (files, K, 3), and a mask of the names in each file.

    The names are `names`, or else all labels, in the order of the file that has the most. Letter
    case and the specimen's name in a label are ignored, unless they distinguish two points.
    """
    for path, landmarks in files.items():
        _refuse_repeated_labels(path, landmarks)
    paths = sorted(files, key=lambda path: len(files[path].names), reverse=True)
    label_lists = [files[path].names for path in paths]
    specimens = [_ENDING.sub("", Path(str(path)).name) for path in paths]
    keys, short = label_keys([names or [], *label_lists], ["", *specimens])
    spellings: dict[str, list[str]] = {}
    for labels in label_lists if names is None else [names]:
        for label in labels:
            spellings.setdefault(keys[label], []).append(label)
    columns = {key: column for column, key in enumerate(spellings)}
    points = np.full((len(files), len(columns), 3), np.nan)
    listed = np.zeros(points.shape[:2], bool)
    for row, landmarks in enumerate(files.values()):
        for label, point in zip(landmarks.names, landmarks.points_mm, strict=True):
            if (column := columns.get(keys[label])) is not None:
                points[row, column], listed[row, column] = point, True
    return _common_names(spellings, short), points, listed


def refuse_differing_copies(files: Mapping[Path, Landmarks]) -> None:
    """A specimen may have its points in two formats, but the files must agree."""
    _, points, _ = match_by_name(files)
    first = next(iter(files))
    for path, other in zip(files, points, strict=True):
        if not np.allclose(points[0], other, rtol=0, atol=_SAME_POINT_MM, equal_nan=True):
            raise InputError(
                f"{first} and {path.name} hold different points for one scan. Remove the older."
            )


def coincident_points(landmarks: Landmarks) -> str | None:
    """Returns a message about the first points that share a position, or None."""
    places: dict[tuple[float, ...], list[str]] = {}
    for name, point in zip(landmarks.names, landmarks.points_mm.tolist(), strict=True):
        if np.isfinite(point).all():
            places.setdefault(tuple(point), []).append(name)
    for place, (first, *others) in places.items():
        if others:
            return (
                f"{first!r} and {others[0]!r} are both at {list(place)}. Is a row written twice, "
                "or do these numbers stand for a point that is not placed?"
            )
    return None


def _refuse_repeated_labels(path: Path, landmarks: Landmarks) -> None:
    first_rows: dict[str, int] = {}
    points = landmarks.points_mm
    for row, name in enumerate(landmarks.names):
        if (first := first_rows.setdefault(name, row)) == row:
            continue
        is_copy = np.array_equal(points[first], points[row], equal_nan=True)
        advice = (
            "The same row is written twice, so remove one."
            if is_copy
            else "Points are matched by name, so give each a label of its own."
        )
        raise InputError(
            f"{path} has more than one point labelled {name!r}: points {first + 1} and {row + 1}. "
            + advice
        )


def _common_names(spellings: Mapping[str, list[str]], short: Mapping[str, str]) -> list[str]:
    """Picks each landmark's commonest spelling, dropping specimen names where files differ."""
    forms = {key: {folded(label) for label in labels} for key, labels in spellings.items()}
    differ = any(len(own) > 1 for own in forms.values())
    names = []
    for key, labels in spellings.items():
        is_agreed = len(labels) > 1 and len(forms[key]) == 1
        choices = [short[label] for label in labels] if differ and not is_agreed else labels
        names.append(key if differ and key.isdecimal() else Counter(choices).most_common(1)[0][0])
    return names
