"""What the numbers of a labelled object mean, where tools write placeholders among them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_landmarks.io.poses.labels import PoseImage, Remarks

#: Ultralytics, too, takes a keypoint of a lower confidence for one that was not seen.
MIN_CONFIDENCE = 0.5
# A side of a pixel is what tools write for a point. Fractions of an image round a little past it.
NO_SIDE = 1.01
# Keypoints that span less than this share of a usual object say nothing of their object's size.
MIN_SPAN = 0.1
# Where nothing has a size, an object is this share of its image's longer side.
POINT_SHARE, MIN_POINT_SIDE = 1 / 16, 16


def labelled_points(
    values: np.ndarray, box: np.ndarray, place: str, remarks: Remarks
) -> np.ndarray:
    """One object's (K, 3) x, y and visibility as (K, 2) pixels, with NaN where unlabelled."""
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


def settle_objects(
    images: Sequence[PoseImage], places: Sequence[Sequence[str]], remarks: Remarks
) -> list[PoseImage]:
    """Each object once, and with a size. A box or an area that the file does not give is NaN.

    `places` says where in its file each object of each image is written.
    """
    kept = [_without_repeats(*pair, remarks) for pair in zip(images, places, strict=True)]
    images = [image for image, _ in kept]
    usual = _usual_extents(images, partial=False) or _usual_extents(images, partial=True)
    guess = None if usual else _point_side(images)
    return [_sized(image, own, usual, guess, remarks) for image, own in kept]


def _without_repeats(
    image: PoseImage, places: Sequence[str], remarks: Remarks
) -> tuple[PoseImage, Sequence[str]]:
    first: dict[tuple[int, bool, bytes], int] = {}
    for row, points in enumerate(image.keypoints):
        numbers = points if np.isfinite(points).any() else image.boxes[row]
        key = (image.classes[row], image.crowd[row], numbers.tobytes())
        if first.setdefault(key, row) != row:
            remarks.add("repeats an earlier object of its image. It counts once", places[row])
    rows = list(first.values())
    arrays = ("boxes", "keypoints", "classes", "crowd", "areas")
    once = replace(image, **{name: getattr(image, name)[rows] for name in arrays})
    return once, [places[row] for row in rows]


def _outlines(image: PoseImage) -> tuple[np.ndarray, np.ndarray]:
    """Each object's box, or else its keypoints' extent, and which extents lack some keypoints."""
    stated = (image.boxes[:, 2:] - image.boxes[:, :2] > NO_SIDE).any(axis=1)
    ends = [extreme.reduce(image.keypoints, axis=1) for extreme in (np.fmin, np.fmax)]
    partial = ~stated & np.isnan(image.keypoints).any(axis=(1, 2))
    return np.where(stated[:, None], image.boxes, np.hstack(ends)), partial


def _usual_extents(images: Sequence[PoseImage], *, partial: bool) -> dict[int | None, np.ndarray]:
    """The median (shorter, longer) side of each class's objects, and under None of all."""
    found: dict[int | None, list[np.ndarray]] = defaultdict(list)
    for image in images:
        boxes, lacking = _outlines(image)
        sides = np.sort(boxes[:, 2:] - boxes[:, :2])
        for row in np.flatnonzero((sides[:, 1] > NO_SIDE) & ~image.crowd & (lacking == partial)):
            # Objects that all lie along one axis still need a width.
            extent = sides[row] if sides[row, 0] > NO_SIDE else sides[row, 1] * np.array([0.5, 1])
            for label in (int(image.classes[row]), None):
                found[label].append(extent)
    return {label: np.median(extents, axis=0) for label, extents in found.items()}


def _point_side(images: Sequence[PoseImage]) -> float:
    """A size for objects that are points, at which neighbours do not suppress each other."""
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
