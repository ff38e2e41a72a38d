from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class DistanceMetric(keras.metrics.Mean):
    """The mean of some function of the distance, over labelled points."""

    def __init__(self, *, spacing: float | Sequence[float] = 1.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.spacing = np.asarray(spacing, float).tolist()

    def score(self, distances: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        true, found = (
            tf.cast(points["points"] if isinstance(points, dict) else points, tf.float32)
            for points in (y_true, y_pred)
        )
        if not true.shape.is_compatible_with(found.shape):
            raise ValueError(f"Points differ in shape. Received: {true.shape} and {found.shape}")
        labelled = tf.reduce_all(tf.math.is_finite(true), -1)
        misses = (found - true) * tf.constant(self.spacing, tf.float32)
        distances = tf.where(labelled, tf.norm(misses, axis=-1), 0.0)
        weights = tf.cast(labelled, tf.float32)
        if sample_weight is not None:
            weights *= tf.reshape(tf.cast(sample_weight, tf.float32), [tf.shape(weights)[0], -1])
        super().update_state(self.score(distances), weights)
