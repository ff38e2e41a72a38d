"""Interprets the placeholders that labelling tools write for missing keypoints, boxes and areas."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_landmarks.io.poses.labels import PoseImage, Remarks

#: As in Ultralytics, a keypoint with a lower confidence counts as not seen.
MIN_CONFIDENCE = 0.5
# Tools give a point a box of one pixel, which rounding in YOLO's fractions can slightly enlarge.
NO_SIDE = 1.01
# Keypoints that span less than this share of a typical object do not show their object's size.
MIN_SPAN = 0.1
# If no object has a size, each gets this share of its image's longer side, or this many pixels.
POINT_SHARE, MIN_POINT_SIDE = 1 / 16, 16


class StoredObject(NamedTuple):
    """One object as its file gives it, at `place`. A missing box or area is NaN."""

    box: np.ndarray
    keypoints: np.ndarray
    label: int
    place: str
    crowd: bool = False
    area: float = np.nan


#: An image's id, path and (height, width), and its objects.
ImageLabels = tuple[int | str, Path, tuple[int, int] | None, Sequence[StoredObject]]


def labelled_points(
    values: np.ndarray, box: np.ndarray, place: str, remarks: Remarks
) -> np.ndarray:
    """Converts (K, 3) x, y and visibility to (K, 2) pixels, with NaN for unlabelled keypoints."""
    points, third = values[:, :2], values[:, 2]
    labelled = (third >= MIN_CONFIDENCE) & np.isfinite(values).all(axis=1)
    unsure = (third > 0) & (third < 1)
    if unsure.any():
        remarks.add(
            "has confidences where visibilities belong. Keypoints below "
            f"{MIN_CONFIDENCE} count as unlabelled",
            place,
        )
    at_corner = (points == 0).all(axis=1) | (points == -1).all(axis=1)
    placeholders = labelled & at_corner & (unsure | ~(box[:2] <= 1).all())
    if placeholders.any():
        remarks.add(
            "has a visible keypoint at (0, 0) or (-1, -1), away from its object. It counts as "
            "unlabelled",
            place,
        )
    return np.where((labelled & ~placeholders)[:, None], points, np.nan)


def settle_objects(stored: Sequence[ImageLabels], count: int, remarks: Remarks) -> list[PoseImage]:
    """Removes repeated objects, and gives each a size. Every object has `count` keypoints."""
    kept = [_without_repeats(labels, count, remarks) for labels in stored]
    images = [image for image, _ in kept]
    usual = _usual_extents(images, partial=False) or _usual_extents(images, partial=True)
    guess = None if usual else _point_side(images)
    return [_sized(image, places, usual, guess, remarks) for image, places in kept]


def _without_repeats(
    labels: ImageLabels, count: int, remarks: Remarks
) -> tuple[PoseImage, list[str]]:
    image_id, path, size, objects = labels
    first: dict[tuple[int, bool, bytes], StoredObject] = {}
    for found in objects:
        numbers = found.keypoints if np.isfinite(found.keypoints).any() else found.box
        if first.setdefault((found.label, found.crowd, numbers.tobytes()), found) is not found:
            remarks.add("repeats an earlier object of its image. It counts once", found.place)
    kept = first.values()
    image = PoseImage(
        id=image_id,
        path=path,
        size=size,
        boxes=np.array([found.box for found in kept], float).reshape(-1, 4),
        keypoints=np.array([found.keypoints for found in kept], float).reshape(-1, count, 2),
        classes=np.array([found.label for found in kept], np.int32),
        crowd=np.array([found.crowd for found in kept], bool),
        areas=np.array([found.area for found in kept], float),
    )
    return image, [found.place for found in kept]


def _outlines(image: PoseImage) -> tuple[np.ndarray, np.ndarray]:
    """Returns each object's box, or else its keypoints' extent, and which extents are partial."""
    stated = (image.boxes[:, 2:] - image.boxes[:, :2] > NO_SIDE).any(axis=1)
    ends = [extreme.reduce(image.keypoints, axis=1) for extreme in (np.fmin, np.fmax)]
    partial = ~stated & np.isnan(image.keypoints).any(axis=(1, 2))
    return np.where(stated[:, None], image.boxes, np.hstack(ends)), partial


def _usual_extents(images: Sequence[PoseImage], *, partial: bool) -> dict[int | None, np.ndarray]:
    """Returns the median (shorter, longer) box sides of each class, and of all under None."""
    found: dict[int | None, list[np.ndarray]] = defaultdict(list)
    for image in images:
        boxes, lacking = _outlines(image)
        sides = np.sort(boxes[:, 2:] - boxes[:, :2])
        for row in np.flatnonzero((sides[:, 1] > NO_SIDE) & ~image.crowd & (lacking == partial)):
            # An object whose keypoints lie along one axis is given half its length as its width.
            extent = sides[row] if sides[row, 0] > NO_SIDE else sides[row, 1] * np.array([0.5, 1])
            for label in (int(image.classes[row]), None):
                found[label].append(extent)
    return {label: np.median(extents, axis=0) for label, extents in found.items()}


def _point_side(images: Sequence[PoseImage]) -> float:
    """Chooses a box size for single points, small enough that NMS keeps their neighbours."""
    longer, gaps = [], []
    for image in images:
        centres = _outlines(image)[0][:, :2] @ [1, 1j]
        centres = centres[np.isfinite(centres)]
        longer.append(max(image.size or (np.nanmax(image.keypoints, initial=0),)))
        for centre in centres[:100]:
            distances = np.abs(centres - centre)
            gaps.append(distances[distances > 0].min(initial=np.finfo(np.float32).max))
    if not gaps:
        return MIN_POINT_SIDE
    side = max(POINT_SHARE * float(np.median(longer)), MIN_POINT_SIDE)
    return max(round(min(side, 2 * float(np.percentile(gaps, 10)))), 4)


def _sized(
    image: PoseImage,
    places: Sequence[str],
    usual: dict[int | None, np.ndarray],
    guess: float | None,
    remarks: Remarks,
) -> PoseImage:
    boxes, partial = _outlines(image)
    posed = np.isfinite(image.keypoints).any(axis=(1, 2))
    for row in np.flatnonzero(posed).tolist():
        extent = boxes[row, 2:] - boxes[row, :2]
        like = usual.get(int(image.classes[row]), usual.get(None, np.full(2, guess or 0.0)))
        if extent.max() <= max(NO_SIDE, MIN_SPAN * like[1] * partial[row]):
            side = np.sqrt(like.prod() if np.isnan(image.areas[row]) else image.areas[row])
            extent = np.maximum(extent, side)
            if np.isnan(image.areas[row]):
                source = f"is taken as {guess:g} px wide" if guess else "takes the others' size"
                remarks.add(f"is a point with no box around it. It {source}", places[row])
        elif extent.min() <= NO_SIDE:
            extent = np.maximum(extent, extent.max() * like[0] / like[1])
        else:
            continue
        centre = boxes[row].reshape(2, 2).mean(axis=0)
        boxes[row] = [*(centre - extent / 2), *(centre + extent / 2)]
    boxes = np.nan_to_num(boxes)
    box_areas = np.maximum(boxes[:, 2:] - boxes[:, :2], 1).prod(axis=1)
    return replace(
        image, boxes=boxes, areas=np.where(np.isnan(image.areas), box_areas, image.areas)
    )
