"""Infers what the channels of a YOLO-pose output hold, from its values for an image of noise."""

from typing import Literal

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._ops.candidates import YoloLayout

Unit = Literal["pixels", "normalized"]

MOST_DECODED_ROWS = 1000
#: No normalised coordinate reaches this.
_SURELY_PIXELS = 4
#: A quantised probability stays within this of 0 to 1.
_SCORE_MARGIN = 0.05
#: A position moves with its anchor, so it has at least this correlation with the box's centre.
_FOLLOWS_CENTRE = 0.8


def is_decoded(sample: np.ndarray) -> bool:
    """Whether it is only padding, or a few rows of x1, y1, x2, y2, falling score and class."""
    _, rows, columns = sample.shape
    if rows > MOST_DECODED_ROWS or columns < 6:
        return False
    if not sample.any():
        return columns < rows
    scores, classes = sample[..., 4], sample[..., 5]
    return bool(
        np.all(sample[..., 2:4] >= sample[..., :2])
        and np.all(np.diff(scores) <= 0)
        and 0 < scores.max() <= 1
        and np.all(classes == classes.round())
    )


def fits_values(layout: YoloLayout, sample: np.ndarray) -> bool:
    """Whether the channels hold scores and positions where `layout` expects them."""
    channels = _channels(layout, sample)
    if any(_is_position(row, channels) for row in channels[5 : layout.first_keypoint]):
        return False
    # The first keypoint's x must not look like a probability while the last one's does not.
    xs = channels[layout.first_keypoint :: layout.keypoint_values]
    if _is_position(xs[0], channels):
        return True
    # Noise holds no objects, so its scores are low, while positions cover the image.
    is_low = np.median(xs[0]) < np.median(xs[-1]) / 4
    return not (is_low or (xs[0].any() and _is_position(xs[-1], channels)))


def find_units(
    label: str,
    layout: YoloLayout,
    sample: np.ndarray | None,
    boxes: Unit | None,
    keypoints: Unit | None,
) -> tuple[Unit, Unit]:
    """Returns the units of boxes and keypoints. YOLOv8's TFLite exports normalise only boxes."""
    if sample is None:
        return boxes or "pixels", keypoints or boxes or "pixels"
    channels = _channels(layout, sample)
    centres = channels[:2]
    points = channels[layout.first_keypoint :].reshape(layout.num_keypoints, -1, centres.shape[1])
    points = points[:, :2]
    boxes = boxes or _unit(label, centres, "box centres", "--coordinates")
    if keypoints:
        return boxes, keypoints
    if not points.any() or (points.max() > _SURELY_PIXELS) == (centres.max() > _SURELY_PIXELS):
        return boxes, boxes
    return boxes, _unit(label, points, "keypoints", "--keypoint-coordinates")


def _unit(label: str, values: np.ndarray, what: str, flag: str) -> Unit:
    """Whatever the image, the positions in a raw output are spread over all of it."""
    if values.max() > _SURELY_PIXELS:
        return "pixels"
    if values.max() < 2 and -0.25 < np.quantile(values, 0.1) < 0.25 < np.median(values) < 0.75:
        return "normalized"
    raise InputError(
        f"The {what} of {label} run from {values.min():.2g} to {values.max():.2g}, which does not "
        f"show their unit. Give {flag} pixels or {flag} normalized."
    )


def _is_position(row: np.ndarray, channels: np.ndarray) -> bool:
    if row.min() < -_SCORE_MARGIN or row.max() > 1 + _SCORE_MARGIN:
        return True
    # A single active anchor among empty ones would correlate with anything.
    spread = [x for x in channels[:2] if np.median(x) > x.min() and np.ptp(row) > 0]
    return any(np.corrcoef(row, centres)[0, 1] > _FOLLOWS_CENTRE for centres in spread)


def _channels(layout: YoloLayout, sample: np.ndarray) -> np.ndarray:
    return np.nan_to_num(sample[0] if layout.channels_first else sample[0].T, posinf=0, neginf=0)
