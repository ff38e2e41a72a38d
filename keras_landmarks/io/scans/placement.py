"""Applies the voxel size and orientation that a user gives for a file that states none."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import axis_directions, axis_letters, compose, voxel_spacing
from keras_landmarks.io.problems import warn
from keras_landmarks.io.spatial_types import ANALYZE, STACK, StoredScan

Spacing = float | Sequence[float] | None

GIVE_SPACING = "Give it in millimetres with --spacing (spacing= in Python)."
ORIENTATION_FORM = "three sides, one each of L or R, P or A, and S or I, such as LPS or RAS"


def sizes_text(sizes: Sequence[float] | np.ndarray) -> str:
    return " x ".join(f"{size:.4g}" for size in sizes)


def given_steps(path: Path, spacing: float | Sequence[float]) -> np.ndarray:
    steps = np.ravel(spacing).astype(float)
    if len(steps) not in (1, 3) or not all(0 < step < math.inf for step in steps):
        raise InputError(f"{path}: spacing must be one or three positive numbers, not {spacing}.")
    return steps * np.ones(3)


def with_spacing(path: Path, stored: StoredScan, spacing: Spacing) -> StoredScan:
    own = voxel_spacing(stored.affine)
    if spacing is None:
        if stored.unsized:
            warn(
                f"{path} states no voxel size, which is taken as {sizes_text(own)} mm. "
                + GIVE_SPACING
            )
        return stored
    steps = given_steps(path, spacing)
    if stored.unsized:
        return stored._replace(affine=stored.affine @ compose(np.diag(steps / own)), unsized=False)
    if not np.allclose(own, steps, rtol=0.01, atol=0):
        warn(f"{path} states voxels of {sizes_text(own)} mm, so --spacing is not applied to it.")
    return stored


def reorientation_to(path: Path, stored: StoredScan, orientation: str | None) -> np.ndarray:
    """Returns the (4, 4) rotation or reflection from Slicer's placement to `orientation`."""
    if orientation is None:
        return np.eye(4)
    wanted, shown = axis_directions(orientation), axis_letters(stored.affine)
    if wanted is None:
        raise InputError(f"{path}: orientation must be {ORIENTATION_FORM}, not {orientation!r}.")
    if stored.unoriented:
        return compose(wanted.T @ axis_directions(shown))
    if shown != orientation.upper():
        warn(
            f"{path} states that its axes run towards {shown}, so --orientation is not applied "
            "to it."
        )
    return np.eye(4)


def with_orientation(path: Path, stored: StoredScan, orientation: str | None) -> StoredScan:
    if orientation is None and stored.unoriented == ANALYZE:
        # Programs disagree about left and right in Analyze files, so there is no safe default.
        raise InputError(no_orientation(path, stored))
    if orientation is None and stored.unoriented not in ("", STACK):
        warn(no_orientation(path, stored))
    return stored._replace(affine=reorientation_to(path, stored, orientation) @ stored.affine)


def no_orientation(path: Path, stored: StoredScan) -> str:
    lack = {
        "NIfTI": "has no qform or sform",
        ANALYZE: "is an Analyze file",
        "NRRD": "has no space directions in a right-handed space",
        "MetaImage": "has an AnatomicalOrientation, which programs read in opposite ways, and no "
        "TransformMatrix",
    }[stored.unoriented]
    return (
        f"{path} {lack}, so it lacks an orientation, and its left and right are unknown. State "
        "the sides that its three axes run towards with --orientation (orientation= in Python): "
        f"{axis_letters(stored.affine)} if Slicer shows it rightly."
    )
