"""Overlaps between detections. Each quantity is a (B, M) plane, and the planes broadcast."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

# Avoids 0 / 0 for empty boxes, because runtimes disagree on how a NaN compares.
SMALLEST_AREA = 1e-20


def signed_corners(corners: tf.Tensor) -> tf.Tensor:
    """(4, B, M) corners as -x1, -y1, x2, y2, so that a single minimum intersects two boxes."""
    return corners * np.array([-1, -1, 1, 1], "float32")[:, None, None]


def box_area(sides: tf.Tensor) -> tf.Tensor:
    """`signed_corners` -> (1, B, M)."""
    return tf.maximum(_signed_area(sides), SMALLEST_AREA)


def box_iou(first: Sequence[tf.Tensor], second: Sequence[tf.Tensor]) -> tf.Tensor:
    """Each argument is (`signed_corners`, area). Disjoint boxes give zero or less."""
    shared = _signed_area(tf.minimum(first[0], second[0]))
    return shared / (first[1] + second[1] - shared)


def keypoint_similarity(
    first: Sequence[tf.Tensor], second: Sequence[tf.Tensor], sigmas: Sequence[float]
) -> tf.Tensor:
    """COCO's OKS at the mean of two areas. Each argument is (K x and K y planes, area)."""
    across, down = tf.split(tf.square(first[0] - second[0]), 2)
    falloff = -1 / (2 * (2 * np.array(sigmas)) ** 2)
    exponent = (across + down) * falloff.astype(np.float32).reshape(-1, 1, 1)
    similarities = tf.exp(exponent / ((first[1] + second[1]) * 0.5))
    return tf.reduce_sum(similarities, 0, keepdims=True) / len(sigmas)


def _signed_area(sides: tf.Tensor) -> tf.Tensor:
    left, up, right, down = tf.split(sides, 4)
    return (left + right) * tf.nn.relu(up + down)
