"""Reads VerSe centroids, which are voxel indices in the axis order of the file's `direction`."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import (
    axis_directions,
    index_to_mm,
    nearest_axes,
    voxel_spacing,
)
from keras_landmarks.io.spatial_types import Landmarks, ScanHeader
from keras_landmarks.io.text import json_label, json_point


def is_verse(content: Any) -> bool:
    is_list = isinstance(content, list) and all(isinstance(item, dict) for item in content)
    return is_list and any("direction" in item or {"label", "x"} <= set(item) for item in content)


def parse_verse(path: Path, content: list[dict[str, Any]], scan: ScanHeader | None) -> Landmarks:
    directions = _directions(path, content)
    if scan is None:
        raise InputError(
            f"{path} holds VerSe centroids, which are voxel indices. Put their scan beside it "
            "under the same name (scan= in Python)."
        )
    items = [item for item in content if "direction" not in item or "label" in item]
    names = [json_label(path, item.get("label")) for item in items]
    stored = [json_point(path, item.get("label"), [item.get(a) for a in "xyz"]) for item in items]
    order, opposed = nearest_axes(directions, scan.affine)
    for item in content:
        _refuse_another_grid(path, item, scan, order)
    along = np.reshape(stored, (-1, 3))
    indices = np.empty_like(along)
    indices[:, order] = np.where(opposed, np.take(scan.shape, order) - 1 - along, along)
    return Landmarks(names, index_to_mm(indices, scan.affine))


def _refuse_another_grid(
    path: Path, item: dict[str, Any], scan: ScanHeader, order: list[int]
) -> None:
    """Newer tools also record the voxel size and shape of the scan that the indices refer to."""
    for key, own in {"zoom": voxel_spacing(scan.affine), "shape": np.array(scan.shape)}.items():
        if item.get(key) is None:
            continue
        if not np.allclose(json_point(path, key, item[key]), own[order], rtol=1e-3, atol=5e-4):
            raise InputError(
                f"{path} counts voxels of a scan with the {key} {item[key]}, but its scan has "
                f"{own[order].round(4).tolist()}. Use the scan that the centroids were made on."
            )


def _directions(path: Path, content: list[dict[str, Any]]) -> np.ndarray:
    stated, *others = [item["direction"] for item in content if "direction" in item] or [None]
    if stated is None:
        raise InputError(
            f"{path} has no direction entry, so the grid of its centroids is unknown. VerSe's "
            "first release did not count in the scan's own voxels: use its subject-based release."
        )
    if any(other != stated for other in others):
        raise InputError(f"{path} states more than one direction. Is it two files joined?")
    directions = axis_directions(list(map(str, stated)) if isinstance(stated, list | str) else [])
    if directions is None:
        raise InputError(
            f'{path}: VerSe centroids need a first entry like {{"direction": ["P", "I", "R"]}}. '
            f"Found {stated!r}."
        )
    return directions
