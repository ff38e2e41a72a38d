"""Handles scans whose files state no orientation, in prediction and in a model's metadata.

The model sees such a scan rotated or mirrored as `--orientation` says. Points files stay in the
frame in which Slicer shows the scan, so that the points always lie on it there.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import axis_letters
from keras_landmarks._tasks.inputs.scans import ScanData, open_source
from keras_landmarks._tasks.landmarks.metadata import LandmarksMetadata
from keras_landmarks.io.scans.placement import no_orientation, reorientation_to
from keras_landmarks.io.spatial_types import STACK, StoredScan


def reorientation_for(
    path: Path, stored: StoredScan, orientation: str | None, metadata: LandmarksMetadata
) -> np.ndarray:
    """Returns the (4, 4) transform from the frame of the files to the frame that the model sees."""
    learnt = metadata.get("orientations", {}).get(stored.unoriented)
    return reorientation_to(path, stored, orientation or learnt)


def check_sides(
    path: Path, stored: StoredScan, orientation: str | None, metadata: LandmarksMetadata
) -> str:
    """Refuses a scan that may be mirrored. Describes the assumed axes, if the file states none."""
    is_learnt = stored.unoriented in metadata.get("orientations", {})
    if stored.unoriented not in ("", STACK) and not (orientation or is_learnt):
        raise InputError(no_orientation(path, stored))
    if not (metadata.get("knows_sides", True) or is_learnt):
        warnings.warn(
            f"{path}: the model was trained on files without an orientation. If they were "
            "mirrored, so is this answer. Training with --orientation settles it.",
            stacklevel=2,
        )
    if not stored.unoriented:
        return ""
    letters = axis_letters(reorientation_for(path, stored, orientation, metadata) @ stored.affine)
    if orientation:
        return f"{letters}, by --orientation"
    if is_learnt:
        return f"{letters}, like the files that the model was trained on"
    return f"{letters}, as Slicer would place it. Its sides rest on the order of its slices."


def kinds_among(paths: Sequence[Path], data: ScanData) -> set[str]:
    """Returns the kinds of unoriented file among `paths`, plus "" if any file is oriented."""
    with warnings.catch_warnings(action="ignore"):
        return {open_source(path, data).unoriented for path in paths}


def inherited(kinds: set[str], metadata: LandmarksMetadata) -> str | None:
    """Returns the one orientation that a model to fine-tune stores for all these kinds, if any."""
    learnt = {metadata.get("orientations", {}).get(kind) for kind in kinds - {""}}
    return learnt.pop() if len(learnt) == 1 else None


def to_remember(kinds: set[str], orientation: str | None) -> LandmarksMetadata:
    """Returns the metadata to store in a model that is trained on these kinds of file."""
    remembered = sorted(kinds - {""} if orientation else kinds - {"", STACK})
    if not remembered:
        return {}
    return {
        "orientations": dict.fromkeys(remembered, orientation),
        "knows_sides": bool(orientation or kinds & {"", STACK}),
    }
