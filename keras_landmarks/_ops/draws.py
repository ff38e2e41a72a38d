"""Random numbers that depend on a seed alone, so that augmentation can be repeated."""

import math

import tensorflow as tf

from keras_landmarks._ops.alignment import quaternion_rotation


class Draws:
    """Each call returns new numbers. `seed` is a scalar integer tensor."""

    def __init__(self, seed: tf.Tensor) -> None:
        self._seed = tf.cast(seed, tf.int64)
        self._calls = 0

    def _next(self) -> tf.Tensor:
        self._calls += 1
        return tf.stack([self._seed, self._calls])

    def uniform(self, shape: list, low: float = 0.0, high: float = 1.0) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self._next(), low, high)

    def normal(self, shape: list) -> tf.Tensor:
        return tf.random.stateless_normal(shape, self._next())

    def chance(self, shape: list, probability: float) -> tf.Tensor:
        """1.0 with that probability, and otherwise 0.0."""
        return tf.cast(self.uniform(shape) < probability, tf.float32)

    def factor(self, shape: list, spread: float) -> tf.Tensor:
        """Between 1 / (1 + spread) and 1 + spread."""
        return (1 + spread) ** self.uniform(shape, -1, 1)

    def choice(self, count: int, weights: tf.Tensor) -> tf.Tensor:
        logits = tf.math.log(tf.expand_dims(weights, 0))
        return tf.random.stateless_categorical(logits, count, self._next(), tf.int32)[0]

    def labelled_point(self, count: int, points: tf.Tensor) -> tf.Tensor:
        """Indices of rows of (K, D) `points` that are not NaN, or of any rows if all are."""
        labelled = tf.reduce_all(tf.math.is_finite(points), -1)
        return self.choice(count, tf.cast(labelled, tf.float32) + 1e-9)

    def direction(self, count: int) -> tf.Tensor:
        return tf.math.l2_normalize(self.normal([count, 3]), 1)

    def rotation_by(self, degrees: tf.Tensor) -> tf.Tensor:
        """(N, 3, 3) rotations by the (N,) angles, about random axes."""
        half = tf.expand_dims(degrees, 1) * (math.pi / 360)
        axes = self.direction(degrees.shape[0])
        return quaternion_rotation(tf.concat([tf.cos(half), tf.sin(half) * axes], 1))

    def rotation(self, count: int, max_degrees: float, rank: int = 3) -> tf.Tensor:
        """(count, rank, rank) rotations. At 180 degrees, all are equally likely."""
        if rank == 2:
            angle = self.uniform([count], -1, 1) * math.radians(max_degrees)
            entries = [tf.cos(angle), -tf.sin(angle), tf.sin(angle), tf.cos(angle)]
            return tf.reshape(tf.stack(entries, 1), [count, 2, 2])
        if max_degrees >= 180:
            return quaternion_rotation(self.normal([count, 4]))
        # A uniform draw would give mostly angles near the limit. This keeps small ones common.
        return self.rotation_by(max_degrees * self.uniform([count]) ** 0.7)
