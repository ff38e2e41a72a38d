"""A folder of photographs and the TPS records that label them."""

from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note
from keras_landmarks._tasks.landmarks.metadata import LandmarksMetadata, LandmarksPredictor
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.specimens import LabelledSpecimen
from keras_landmarks.io import read_rgb
from keras_landmarks.io.images.raster import UPRIGHT
from keras_landmarks.io.images.read import exif_orientation, image_size
from keras_landmarks.io.points.tps import point_counts, point_places, tps_affine
from keras_landmarks.io.tps_folders import (
    Entry,
    ImageFinder,
    find_tps,
    labelled_entries,
    read_entries,
)


@dataclass(frozen=True, eq=False)
class LabelledPhotograph(LabelledSpecimen):
    #: (height, width) of the upright pixels.
    size: tuple[int, int]
    #: (3, 3) from an index of the upright pixels to TPS coordinates.
    affine: np.ndarray
    #: Which frame the labels of photographs with an EXIF turn are in, if that was stated.
    exif: str | None = None
    #: The TPS file and record, for messages.
    place: str = field(default="", kw_only=True)

    def read(self) -> np.ndarray:
        return read_rgb(self.source)


def tps_frame(path: Path, exif: str | None) -> np.ndarray:
    """Maps an index of the upright pixels to TPS coordinates, in the frame that `exif` names."""
    size = image_size(path)
    swap, *steps = exif_orientation(path) if exif == "stored" else UPRIGHT
    to_stored = np.diag([*steps, 1.0])
    to_stored[:2, 2] = [side - 1 if step < 0 else 0 for side, step in zip(size, steps, strict=True)]
    return tps_affine(size[swap]) @ to_stored[[1, 0, 2] if swap else [0, 1, 2]]


def training_photographs(data: LandmarksData, start: LandmarksMetadata) -> list[LabelledPhotograph]:
    cases = load_labelled(data, start)
    placed = np.any([case.placed for case in cases], axis=0)
    if not placed.all():
        # TPS numbers its points by their place, so `predict` writes these as missing.
        left_out = ", ".join(compress(cases[0].names, ~placed))
        note(f"Left out, as no photograph places them: {left_out}")
    names = list(compress(cases[0].names, placed))
    return [replace(case, names=names, points=case.points[placed]) for case in cases]


def evaluation_photographs(
    data: LandmarksData, predictor: LandmarksPredictor
) -> list[LabelledPhotograph]:
    cases = load_labelled(data, predictor.metadata)
    own, wanted = cases[0].names, predictor.metadata.get("names", cases[0].names)
    if not point_places(wanted):
        return cases  # A model of the user's own, whose points are paired by their order.
    labelled = [*compress(own, np.any([case.placed for case in cases], axis=0))]
    listed, known = point_counts(own), point_counts(wanted)
    # Landmarks that were never labelled do not count, and either side may be without curves.
    has_other_curves = bool(listed[1:] and known[1:]) and listed[1:] != known[1:]
    if not point_counts(labelled)[0] <= known[0] <= listed[0] or has_other_curves:
        raise InputError(
            f"{cases[0].points_path} has {listed[0]} landmarks and curves of {listed[1:]} points, "
            f"but the model finds {known[0]} and {known[1:]}."
        )
    rows = [own.index(name) if name in own else -1 for name in wanted]
    absent = np.full((1, 2), np.nan)
    cases = [replace(x, names=wanted, points=np.vstack([x.points, absent])[rows]) for x in cases]
    return [case for case in cases if case.placed.any()]


def load_labelled(data: LandmarksData, metadata: LandmarksMetadata) -> list[LabelledPhotograph]:
    """Reads the records and the photographs' headers, but no pixels."""
    entries = [entry for path in tps_files(data) for entry in read_entries(path)]
    cases, faults = pair_records(data, entries, data.exif or metadata.get("exif"))
    if faults:
        raise InputError("\n".join(faults))
    return cases


def tps_files(data: LandmarksData) -> list[Path]:
    if not (files := find_tps(place := data.points or data.path)):
        raise InputError(f"{place} holds no TPS file of photographs.")
    return files


def pair_records(
    data: LandmarksData, entries: list[Entry], exif: str | None
) -> tuple[list[LabelledPhotograph], list[str]]:
    """Returns the records that can be used, and a message for each fault of the others."""
    names, labelled = labelled_entries(entries)
    if not labelled:
        raise InputError(f"{data.path} holds no labelled photograph: no TPS record has a point.")
    finder = ImageFinder(data.path if data.path.is_dir() else data.path.parent)
    cases, faults, lost, turned = [], [], [], []
    for entry in labelled:
        try:
            if (image := finder.find(entry)) is None:
                lost.append(entry)
            elif not exif and exif_orientation(image) != UPRIGHT:
                turned.append(image)
            else:
                labels = image, entry.path, names, entry.record.points
                frame = image_size(image), tps_frame(image, exif), exif
                scale = entry.record.scale
                cases.append(
                    LabelledPhotograph(*labels, *frame, mm_per_unit=scale, place=entry.place)
                )
        except InputError as error:
            faults.append(str(error))
    if lost:
        faults.append(str(finder.missing(lost)))
    if turned:
        others = f" and {len(turned) - 1} more have" if len(turned) > 1 else " has"
        faults.append(
            f"{turned[0]}{others} an EXIF tag that turns the picture, which some programs obey "
            "and others ignore. Pass --exif upright if the points were placed on the picture as a "
            "photo viewer shows it, or --exif stored if not."
        )
    return cases, faults
