"""Paints over keypoints, so that a detector learns to doubt those that it cannot see."""

import numpy as np

from keras_landmarks.data.empty_scenes import blank_colour
from keras_landmarks.data.pose_augmentation import Labels

#: The range of a patch's radius, as a share of its object's side.
RADII = (0.04, 0.22)
#: A keypoint is hidden if it lies within this share of the patch's radius.
WELL_INSIDE = 0.9
#: The share of patches that lie anywhere on the object, since a patch alone hides nothing.
STRAY = 0.2
#: A view gets up to this many patches, or one for this many keypoints in it if that is more.
MOST_PATCHES, KEYPOINTS_A_PATCH = 3, 4


def occlude(
    view: np.ndarray, labels: Labels, rng: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    """Returns a copy of a uint8 view (H, W, 3), and labels whose "hidden" (M, K) marks them."""
    keypoints, size = labels["keypoints"], np.array(view.shape[1::-1])
    in_view = np.argwhere(((keypoints >= 0) & (keypoints < size)).all(axis=2))
    view, hidden = view.copy(), labels["hidden"].copy()
    most = max(MOST_PATCHES, len(in_view) // KEYPOINTS_A_PATCH)
    for _ in range(rng.integers(most) + 1 if len(in_view) else 0):
        row, keypoint = in_view[rng.integers(len(in_view))]
        radius = max(np.sqrt(labels["areas"][row]) * np.exp(rng.uniform(*np.log(RADII))), 2)
        radii, is_round = radius * 1.3 ** rng.uniform(-1, 1, 2), rng.random() < 0.6
        centre = keypoints[row, keypoint] + rng.normal(0, 0.25, 2) * radii
        if rng.random() < STRAY:
            centre = rng.uniform(*np.sort(labels["boxes"][row].reshape(2, 2), axis=0))
        order = 2 if is_round else np.inf
        hidden |= np.linalg.norm((keypoints - centre) / radii, order, axis=2) < WELL_INSIDE
        (left, top), (right, bottom) = np.clip(
            [centre - radii, centre + radii + 1], 0, size
        ).astype(int)
        places = np.stack(np.meshgrid(range(left, right), range(top, bottom)), -1) + 0.5
        inside = np.linalg.norm((places - centre) / radii, order, axis=2) < 1
        if inside.any():
            part = view[top:bottom, left:right]
            part[inside] = np.broadcast_to(_fill(view, part, rng), part.shape)[inside]
    return view, {**labels, "hidden": hidden}


def _fill(view: np.ndarray, part: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A plain colour, the mean of what is covered, a colour of the view, or another part of it."""
    top, left = rng.integers(np.subtract(view.shape[:2], part.shape[:2]) + 1)
    elsewhere = view[top:, left:][: part.shape[0], : part.shape[1]]
    kind = rng.choice(4, p=(0.4, 0.15, 0.25, 0.2))
    if kind == 0:
        return 255 * blank_colour(3, rng)
    return part.mean(axis=(0, 1)) if kind == 1 else elsewhere[0, 0] if kind == 2 else elsewhere
