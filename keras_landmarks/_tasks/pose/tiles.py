"""Detecting tile by tile, so that an object on a seam is seen whole and counted once."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from pycocotools.mask import iou

from keras_landmarks._runtimes.predictor import Arrays

#: Two tiles' boxes that overlap more than this show one object.
SAME_OBJECT = 0.3


def in_tiles(
    find: Callable[[np.ndarray], Arrays], pixels: np.ndarray, tile: Sequence[int], overlap: int
) -> Arrays:
    """The detections of `find` in tiles of at most (height, width), best first."""
    rows, columns = (_spans(pixels.shape[axis], tile[axis], overlap) for axis in (0, 1))
    found: dict[tuple[int, int], Arrays] = {}
    for row, column in itertools.product(range(len(rows)), range(len(columns))):
        (top, bottom), (left, right) = rows[row], columns[column]
        own = _moved(find(pixels[top:bottom, left:right]), left, top)
        # A cut object's centre lies near the tile's edge, and the neighbour sees it whole.
        centres = own["boxes"].reshape(-1, 2, 2).mean(axis=1)
        trusted = _clear_of_seams(centres[:, 0], columns, column, overlap / 4)
        trusted &= _clear_of_seams(centres[:, 1], rows, row, overlap / 4)
        own = select(own, trusted)
        for down, across in ((0, -1), (-1, -1), (-1, 0), (-1, 1)):
            if (neighbour := (row + down, column + across)) in found:
                own, found[neighbour] = _without_twins(own, found[neighbour])
        found[row, column] = own
    joined = {key: np.concatenate([part[key] for part in found.values()]) for key in own}
    return select(joined, np.argsort(-joined["scores"], kind="stable"))


def select(detections: Arrays, rows: np.ndarray) -> Arrays:
    return {key: values[rows] for key, values in detections.items()}


def _spans(length: int, side: int, overlap: int) -> list[tuple[int, int]]:
    """The fewest equal spans of at most `side` that cover `length`."""
    if length <= side:
        return [(0, length)]
    count = math.ceil((length - overlap) / (side - overlap))
    edges = np.linspace(0, length - overlap, count + 1).astype(int).tolist()
    return [(start, end + overlap) for start, end in itertools.pairwise(edges)]


def _clear_of_seams(
    centres: np.ndarray, spans: list[tuple[int, int]], index: int, margin: float
) -> np.ndarray:
    start, end = spans[index]
    after_start = (centres >= start + margin) | (index == 0)
    return after_start & ((centres <= end - margin) | (index == len(spans) - 1))


def _moved(detections: Arrays, left: int, top: int) -> Arrays:
    shift = np.array([left, top, 0], np.float32)
    keypoints = detections["keypoints"]
    return detections | {
        "boxes": detections["boxes"] + shift[[0, 1, 0, 1]],
        "keypoints": keypoints + shift[: keypoints.shape[-1]],
    }


def _without_twins(first: Arrays, second: Arrays) -> tuple[Arrays, Arrays]:
    """Removes duplicates: pairs two tiles' detections one to one, and keeps the better of each."""
    keep = [np.ones(len(part["scores"]), bool) for part in (first, second)]
    if not (keep[0].size and keep[1].size):
        return first, second
    corners = [part["boxes"].astype(float) for part in (first, second)]
    sized = [np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) for boxes in corners]
    overlaps = iou(*sized, [0] * keep[1].size) * (first["classes"][:, None] == second["classes"])
    while overlaps.max() > SAME_OBJECT:
        one, other = np.unravel_index(overlaps.argmax(), overlaps.shape)
        overlaps[one], overlaps[:, other] = 0, 0
        keep[0][one] = first["scores"][one] > second["scores"][other]
        keep[1][other] = not keep[0][one]
    return select(first, keep[0]), select(second, keep[1])
