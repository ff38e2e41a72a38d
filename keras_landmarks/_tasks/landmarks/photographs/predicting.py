"""Runs a landmark model, in any runtime, on a photograph's file, and writes its TPS file."""

import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import path_from
from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks._tasks.inputs.image_units import read_for
from keras_landmarks._tasks.landmarks.metadata import LandmarksPredictor, landmark_names
from keras_landmarks._tasks.landmarks.photographs.examples import tps_frame
from keras_landmarks._tasks.landmarks.photographs.pictures import PhotographView
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.specimens import Located, View
from keras_landmarks.io import TpsRecord, read_rgb, write_tps
from keras_landmarks.io.images.raster import UPRIGHT
from keras_landmarks.io.images.read import exif_orientation
from keras_landmarks.io.points.tps import point_counts, point_names, point_places
from keras_landmarks.io.tps_folders import ImageFinder, find_tps, read_entries


def locate(predictor: LandmarksPredictor, path: Path, data: LandmarksData) -> tuple[View, Located]:
    exif = data.exif or predictor.metadata.get("exif")
    if not exif and exif_orientation(path) != UPRIGHT:
        warnings.warn(
            f"{path} has an EXIF tag that turns it, and its points refer to the turned picture. "
            "If your program shows them off the specimen, predict again with --exif stored.",
            stacklevel=2,
        )
    (name, (shape, dtype)), affine = next(iter(predictor.inputs.items())), tps_frame(path, exif)
    pixels = images = read_rgb(path)
    if (shape[-1], dtype) != (3, np.uint8):  # A model of the user's own.
        images = np.broadcast_to(read_for(predictor, path), (*pixels.shape[:2], shape[-1] or 1))
    outputs = {key: value[0] for key, value in predictor({name: images[None]}).items()}
    if not outputs["found"].any():
        warnings.warn(
            f"{path}: no point was found. Check that it shows one specimen of the model's kind, "
            "and about as large in the frame as in training.",
            stacklevel=2,
        )
    # A negative coordinate would be taken for a missing point.
    inside = outputs["points"].clip(-0.5, np.subtract(pixels.shape[:2], 0.5))
    return PhotographView(pixels, affine), Located(
        stem=path.stem,
        names=landmark_names(predictor.metadata, len(inside)),
        points=index_to_mm(inside, affine),
        found=outputs["found"],
        scores=outputs["scores"],
        radius=outputs.get("radius", outputs["spread"]),
    )


def write_points(
    file: Path, located: Located, source: Path, data: LandmarksData
) -> tuple[list[str], np.ndarray]:
    """Returns the names and the points that the file holds. `data.path` is its final folder."""
    found = np.where(located.found[:, None], located.points, np.nan).round(2)
    # A landmark that was never labelled keeps its line, so that the others keep their numbers.
    rows = point_places(located.names) or [(0, row) for row in range(len(found))]
    counts = point_counts(located.names)
    blocks = [np.full((count, 2), np.nan) for count in counts]
    for (curve, row), point in zip(rows, found, strict=True):
        blocks[curve][row] = point
    image = path_from(data.path, source)
    record = TpsRecord(blocks[0], blocks[1:], image, source.stem, _scale_of(source))
    write_tps(file, [record])
    names = point_names(counts[0], counts[1:])
    return [names[sum(counts[:curve]) + row] for curve, row in rows], found


def _scale_of(source: Path) -> float | None:
    """The SCALE that a TPS file beside the photograph gives it, as after measuring it in tpsDig."""
    files = tuple((path, path.stat().st_mtime_ns) for path in find_tps(source.parent))
    scales = _scales(files).get(source, set())
    return next(iter(scales)) if len(scales) == 1 else None


@lru_cache(maxsize=1)
def _scales(files: tuple[tuple[Path, int], ...]) -> dict[Path | None, set[float]]:
    scales: dict[Path | None, set[float]] = {}
    finder = ImageFinder(files[0][0].parent) if files else None
    for path, version in files:
        with suppress(InputError):
            for entry in _scaled_entries(path, version):
                assert finder and entry.record.scale
                scales.setdefault(finder.find(entry), set()).add(entry.record.scale)
    return scales


@lru_cache(maxsize=100_000)
def _scaled_entries(path: Path, version: int) -> list:
    """Cached, because each result that is written beside its photograph is one more file."""
    with warnings.catch_warnings(action="ignore"):
        return [entry for entry in read_entries(path) if entry.record.scale]
