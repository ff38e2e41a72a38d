"""Overlaps between detections. Each quantity is a (B, M) plane, and the planes broadcast."""

from collections.abc import Sequence

import numpy as np

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.array_ops import ops_for

# Avoids 0 / 0 for empty boxes, because runtimes disagree on how a NaN compares.
SMALLEST_AREA = 1e-20
SIGNS = np.array([-1, -1, 1, 1], "float32").reshape(4, 1, 1)


def signed_corners(corners: Tensor) -> Tensor:
    """(4, B, M) corners as -x1, -y1, x2, y2, so that a single minimum intersects two boxes."""
    return corners * ops_for(corners).constant(SIGNS)


def box_area(sides: Tensor) -> Tensor:
    """`signed_corners` -> (1, B, M)."""
    return ops_for(sides).maximum(_signed_area(sides), SMALLEST_AREA)


def box_iou(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """Each argument is (`signed_corners`, area). Disjoint boxes give zero or less."""
    shared = _signed_area(ops_for(first[0]).minimum(first[0], second[0]))
    return shared / (first[1] + second[1] - shared)


def keypoint_falloff(sigmas: Sequence[float]) -> np.ndarray:
    """(K, 1, 1) factors from a squared distance over an area to the exponent of OKS."""
    return (-1 / (2 * (2 * np.array(sigmas)) ** 2)).astype("float32").reshape(-1, 1, 1)


def keypoint_similarity(
    first: Sequence[Tensor], second: Sequence[Tensor], falloff: Tensor
) -> Tensor:
    """COCO's OKS at the mean of two areas. Each argument is (K x and K y planes, area)."""
    ops = ops_for(falloff)
    across, down = ops.split(ops.square(first[0] - second[0]), 2)
    similarities = ops.exp((across + down) * falloff / ((first[1] + second[1]) * 0.5))
    return ops.sum(similarities, 0, keepdims=True) / falloff.shape[0]


def _signed_area(sides: Tensor) -> Tensor:
    ops = ops_for(sides)
    left, up, right, down = ops.split(sides, 4)
    return (left + right) * ops.relu(up + down)
