from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.point_labels import is_labelled, points_in
from keras_landmarks._ops.tensors import sizes


class DistanceMetric(keras.metrics.Mean):
    """The mean of some function of the distance, over labelled points."""

    def __init__(self, *, spacing: float | Sequence[float] = 1.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.spacing = np.asarray(spacing, float).tolist()

    def score(self, distances: Tensor) -> Tensor:
        raise NotImplementedError

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        true, found = points_in(y_true), points_in(y_pred)
        shapes = tuple(true.shape), tuple(found.shape)
        if len(shapes[0]) != len(shapes[1]) or any(
            None not in pair and pair[0] != pair[1] for pair in zip(*shapes, strict=True)
        ):
            raise ValueError(f"Points differ in shape. Received: {shapes[0]} and {shapes[1]}")
        weights = ops.cast(is_labelled(true), "float32")
        if sample_weight is not None:
            given = ops.cast(ops.convert_to_tensor(sample_weight), "float32")
            missing = len(weights.shape) - len(given.shape)
            weights = weights * ops.reshape(given, [*sizes(given), *[1] * missing])
        misses = (found - true) * ops.array(self.spacing, "float32")
        distances = ops.where(weights != 0, ops.sqrt(ops.sum(ops.square(misses), -1)), 0.0)
        super().update_state(self.score(distances), weights)
