"""What DeepLabCut and SLEAP projects share: their pixel convention, and poses without boxes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import MAX_KEYPOINTS
from keras_landmarks.io.poses.labels import (
    PoseImage,
    PoseLabels,
    Skeleton,
    refuse_too_many_keypoints,
)

#: In both programs an integer is a pixel's centre. Adding this gives our coordinates.
PIXEL_CENTRE = 0.5
#: A box reaches past its keypoints by this share of a typical animal's length.
BOX_MARGIN = 0.12
#: One keypoint tells no length, so the animal is taken to span this share of the frame.
LONE_POINT_SHARE = 1 / 12


class LabelledFrame(NamedTuple):
    path: Path
    video: str
    number: int | None
    #: (height, width), if it is known.
    size: tuple[int, int] | None
    #: (N, K, 2) as the file has them.
    points: np.ndarray
    #: (N,) animals that are in view, but that nobody has labelled.
    unchecked: np.ndarray
    decode: Callable[[], np.ndarray] | None = None


def animal_skeleton(
    source: Path, names: list[str], edges: list[list[int]], flip: list[int] | None = None
) -> Skeleton:
    if not 0 < len(names) <= MAX_KEYPOINTS:
        raise InputError(f"{source} has {len(names)} keypoints. Expected 1 to {MAX_KEYPOINTS}.")
    return Skeleton(names, edges, ["animal"], [1], [list(range(len(names)))], flip)


def project_labels(
    source: Path, skeleton: Skeleton, frames: Sequence[LabelledFrame], warnings: list[str]
) -> PoseLabels:
    if not any(np.isfinite(frame.points).any() for frame in frames):
        raise InputError(f"{source} has no labelled frame.")
    count = sum(len(frame.points) for frame in frames)
    refuse_too_many_keypoints(source, count, len(skeleton.keypoint_names))
    length = typical_length(np.concatenate([frame.points for frame in frames]))
    sides = [max(frame.size) for frame in frames if frame.size] or [1]
    margin = BOX_MARGIN * length if length else LONE_POINT_SHARE * np.median(sides) / 2
    images = []
    for number, frame in enumerate(frames, 1):
        has_points = np.isfinite(frame.points).any(axis=(1, 2))
        points = frame.points[has_points].astype(np.float64) + PIXEL_CENTRE
        boxes = np.hstack([np.nanmin(points, 1) - margin, np.nanmax(points, 1) + margin])
        images.append(
            PoseImage(
                number,
                frame.path,
                frame.size,
                boxes=boxes,
                keypoints=points,
                classes=np.zeros(len(points), np.int32),
                crowd=frame.unchecked[has_points],
                areas=(boxes[:, 2:] - boxes[:, :2]).prod(axis=1),
                video=frame.video,
                frame=frame.number,
                decode=frame.decode,
            )
        )
    return PoseLabels(source, skeleton, images, warnings)


def typical_length(points: np.ndarray) -> float:
    """The median diagonal of the poses (N, K, 2), or 0 if none has two keypoints."""
    poses = points[np.isfinite(points[:, :, 0]).sum(axis=1) > 1]
    if not len(poses):
        return 0.0
    return float(np.median(np.hypot(*(np.nanmax(poses, 1) - np.nanmin(poses, 1)).T)))
