"""How much detections overlap. Each quantity is a (B, M) plane, and the planes broadcast."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

# Keeps 0 / 0 away from empty boxes: runtimes disagree on what a NaN compares as.
SMALLEST_AREA = 1e-20


def reaches(corners: tf.Tensor) -> tf.Tensor:
    """(4, B, M) corners as -x1, -y1, x2, y2. In that form, one minimum intersects two boxes."""
    return corners * np.array([-1, -1, 1, 1], "float32")[:, None, None]


def box_area(sides: tf.Tensor) -> tf.Tensor:
    """(1, B, M), from `reaches`."""
    return tf.maximum(_signed_area(sides), SMALLEST_AREA)


def box_iou(first: Sequence[tf.Tensor], second: Sequence[tf.Tensor]) -> tf.Tensor:
    """Each is (`reaches`, area). Disjoint boxes give zero or less."""
    shared = _signed_area(tf.minimum(first[0], second[0]))
    return shared / (first[1] + second[1] - shared)


def keypoint_similarity(
    first: Sequence[tf.Tensor], second: Sequence[tf.Tensor], sigmas: Sequence[float]
) -> tf.Tensor:
    """COCO's OKS at the mean of two areas. Each is (K planes of x and K of y, area)."""
    across, down = tf.split(tf.square(first[0] - second[0]), 2)
    falloff = -1 / (2 * (2 * np.array(sigmas)) ** 2)
    exponent = (across + down) * falloff.astype(np.float32).reshape(-1, 1, 1)
    similarities = tf.exp(exponent / ((first[1] + second[1]) * 0.5))
    return tf.reduce_sum(similarities, 0, keepdims=True) / len(sigmas)


def _signed_area(sides: tf.Tensor) -> tf.Tensor:
    left, up, right, down = tf.split(sides, 4)
    return (left + right) * tf.nn.relu(up + down)
