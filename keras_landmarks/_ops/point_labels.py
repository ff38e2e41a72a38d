"""Labelled points, as losses and metrics receive them."""

import math
from typing import Any

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor

HOW_TO_PAD = (
    "The points are ragged. Every example needs a row for each landmark, in the same order, so pad "
    "them to (batch, landmarks, axes) with NaN for each point that is not labelled. If only the "
    'last ones are missing from a tf.RaggedTensor, use points.to_tensor(float("nan")).'
)


def points_in(labels: Any) -> Tensor:
    """The float32 points of an array, or of a dictionary that has one under "points"."""
    points = labels["points"] if isinstance(labels, dict) else labels
    in_lists = isinstance(points, list | tuple) or getattr(points, "dtype", None) is np.dtype("O")
    if hasattr(points, "row_splits") or (in_lists and len(set(map(len, points))) > 1):
        raise ValueError(HOW_TO_PAD)
    return ops.cast(ops.convert_to_tensor(points), "float32")


def is_labelled(points: Tensor) -> Tensor:
    """(..., D) -> (...): whether all of a point's coordinates are finite."""
    return ops.all(ops.abs(points) < math.inf, -1)
