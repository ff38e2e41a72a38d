"""Affines in NumPy. An affine (4, 4) maps an array index to LPS millimetres.

The functions that name no scan also take a photograph's (3, 3) affine, with 2D points.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

_TOWARDS = dict(zip("LPSRAI", np.vstack([np.eye(3), -np.eye(3)]), strict=True))


def index_to_mm(indices: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """(..., 3) array indices -> (..., 3) millimetres."""
    return np.asarray(indices, float) @ affine[:-1, :-1].T + affine[:-1, -1]


def mm_to_index(points_mm: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """(..., 3) millimetres -> (..., 3) fractional array indices."""
    return index_to_mm(points_mm, np.linalg.inv(affine))


def voxel_spacing(affine: np.ndarray) -> np.ndarray:
    """The length in millimetres of one step along each array axis."""
    return np.linalg.norm(affine[:-1, :-1], axis=0)


def compose(matrix: np.ndarray, origin: np.ndarray | Sequence[float] | float = 0) -> np.ndarray:
    """The affine of a square matrix followed by a shift."""
    affine = np.eye(len(matrix) + 1)
    affine[:-1, :-1] = matrix
    affine[:-1, -1] = origin
    return affine


def corners_mm(shape: Sequence[int], affine: np.ndarray) -> np.ndarray:
    """The eight outer corners of a scan, half a voxel beyond the outermost centres."""
    corners = list(itertools.product(*[(-0.5, size - 0.5) for size in shape]))
    return index_to_mm(np.array(corners), affine)


def depth_inside_mm(points_mm: np.ndarray, shape: Sequence[int], affine: np.ndarray) -> np.ndarray:
    """Each point's distance from the scan's nearest face: positive inside, negative outside."""
    indices = mm_to_index(points_mm, affine)
    voxels_inside = np.minimum(indices + 0.5, np.asarray(shape) - 0.5 - indices)
    # In a sheared scan, planes of voxels lie closer together than the voxels of a row.
    planes_per_mm = np.linalg.norm(np.linalg.inv(affine[:-1, :-1]), axis=1)
    return (voxels_inside / planes_per_mm).min(axis=-1)


def nearest_axes(directions: np.ndarray, affine: np.ndarray) -> tuple[list[int], np.ndarray]:
    """For each row of (3, 3) `directions`, the nearest array axis, and whether it is reversed."""
    cosines = directions @ affine[:3, :3] / voxel_spacing(affine)
    order = max(itertools.permutations(range(3)), key=lambda o: abs(cosines[range(3), o]).sum())
    return list(order), cosines[range(3), order] < 0


def axis_directions(letters: Sequence[str]) -> np.ndarray | None:
    """(3, 3): the LPS direction of each letter of a code like "RAS". None for an invalid code."""
    directions = np.array([_TOWARDS.get(letter.upper(), np.zeros(3)) for letter in letters])
    return directions if len(letters) == 3 and np.linalg.det(directions) else None


def axis_letters(affine: np.ndarray) -> str:
    """The anatomical direction nearest to each array axis, as a code such as "LPS"."""
    order, opposed = nearest_axes(np.eye(3), affine)
    return "".join("LPSRAI"[side + 3 * opposed[side]] for side in np.argsort(order))


def has_right_angles(affine: np.ndarray) -> bool:
    """Uses the tolerance of ITK, which rejects any NIfTI transform that fails this test."""
    with np.errstate(invalid="ignore"):
        directions = affine[:3, :3] / voxel_spacing(affine)
    return bool((np.abs(directions @ directions.T - np.eye(3)) <= 1e-4).all())


def best_fit(
    source: np.ndarray, target: np.ndarray, *, scale: bool = False, mirror: bool = False
) -> np.ndarray:
    """The affine that maps (K, D) `source` onto `target` with the least squared error.

    It rotates and shifts, and scales or mirrors if allowed to. Rows with a NaN are left out.
    """
    known = np.isfinite(source + target).all(axis=1)
    source, target = source[known], target[known]
    source_centre, target_centre = source.mean(axis=0), target.mean(axis=0)
    centred = source - source_centre
    left, singular, right = np.linalg.svd((target - target_centre).T @ centred)
    signs = np.ones(len(singular))
    signs[-1] = 1 if mirror else np.sign(np.linalg.det(left @ right))
    matrix = (left * signs) @ right
    if scale and centred.any():
        matrix *= singular @ signs / np.square(centred).sum()
    return compose(matrix, target_centre - matrix @ source_centre)


def centre_of(shape: Any) -> Any:
    return (shape - 1) / 2
