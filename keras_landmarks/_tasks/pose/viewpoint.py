"""Tells from the labels whether objects stand one way up, or may lie at any angle."""

from collections.abc import Sequence

import numpy as np

from keras_landmarks.io import PoseImage

#: Directions count as aligned if their mean resultant length is above this.
ALIGNED = 0.6
#: A body is seen in its plane of symmetry if this share of its pairs lies across its midline.
STRADDLING = 0.7
#: Such a body is seen from above if this share leans by more than this angle, as no person would.
LEANING_SHARE, LEANING = 0.25, np.radians(40)


def stands_upright(images: Sequence[PoseImage], flip: Sequence[int]) -> bool:
    """True for people, faces and animals seen from the side. False if the camera looks down."""
    points = np.concatenate([image.keypoints for image in images]) @ [1, 1j]
    points = points[np.isfinite(points).sum(axis=1) > 1]
    return not len(points) or (_has_steady_vertical(points) and not _is_from_above(points, flip))


def _has_steady_vertical(points: np.ndarray) -> bool:
    """An animal seen from the side faces left or right, but its legs always point down."""
    arms = points - np.nanmean(points, axis=1, keepdims=True)
    arms /= np.nanmax(np.abs(arms), axis=1, keepdims=True) + 1e-9
    lengths, resultants = np.nansum(np.abs(arms), axis=0), np.nansum(arms, axis=0)
    is_steady = np.abs(resultants) > ALIGNED * lengths
    is_vertical = np.abs(resultants.imag) > np.abs(resultants.real) / 2
    return bool((is_steady & is_vertical & (lengths >= lengths.max() / 3)).any())


def _is_from_above(points: np.ndarray, flip: Sequence[int]) -> bool:
    """Finds this even if the few labelled animals all happen to head one way."""
    lefts = [index for index, partner in enumerate(flip) if index < partner]
    if not lefts:
        return False
    midline = (points + points[:, flip]) / 2
    usable = np.isfinite(midline).any(axis=1)
    points, midline = points[usable], midline[usable]
    centres = np.nanmean(midline, axis=1, keepdims=True)
    # Squaring makes opposite directions alike, so the sum points along the principal axis.
    moments = np.nansum(np.square(midline - centres), axis=1, keepdims=True)
    has_axis = np.abs(moments[:, 0]) > 1e-6
    axes = np.sqrt(moments[has_axis] / np.abs(moments[has_axis]))
    sides = ((points - centres)[has_axis] / axes).imag
    products = (sides * sides[:, flip])[:, lefts]
    if not np.isfinite(products).any():
        return False
    straddling = np.mean(products[np.isfinite(products)] < 0)
    return straddling > STRADDLING and np.mean(np.abs(axes.real) > np.sin(LEANING)) > LEANING_SHARE
