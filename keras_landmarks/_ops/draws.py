"""Random numbers that depend on a seed alone, so that augmentation can be repeated."""

import math
from typing import Any

from keras import ops

from keras_landmarks._backend import Tensor, scans
from keras_landmarks._ops.alignment import plane_rotation, quaternion_rotation


class Draws:
    """Each call returns new numbers. `seed` is an integer, or such a tensor in `tf.data`."""

    def __init__(self, seed: int | Tensor) -> None:
        self._seed = seed
        self._calls = 0

    def _next(self) -> Any:
        self._calls += 1
        return scans.random_key(self._seed, self._calls)

    def uniform(self, shape: list, low: float = 0.0, high: float = 1.0) -> Tensor:
        return scans.uniform(self._next(), shape, low, high)

    def normal(self, shape: list) -> Tensor:
        return scans.normal(self._next(), shape)

    def chance(self, shape: list, probability: float) -> Tensor:
        """1.0 with that probability, and otherwise 0.0."""
        return ops.cast(self.uniform(shape) < probability, "float32")

    def factor(self, shape: list, spread: float) -> Tensor:
        """Between 1 / (1 + spread) and 1 + spread."""
        return (1 + spread) ** self.uniform(shape, -1, 1)

    def choice(self, count: int, weights: Tensor) -> Tensor:
        return scans.choice(self._next(), count, weights)

    def labelled_point(self, count: int, points: Tensor) -> Tensor:
        """Indices of rows of (K, D) `points` that are not NaN, or of any rows if all are."""
        labelled = ops.all(ops.isfinite(points), -1)
        return self.choice(count, ops.cast(labelled, "float32") + 1e-9)

    def direction(self, count: int, rank: int = 3) -> Tensor:
        vectors = self.normal([count, rank])
        squares = ops.sum(ops.square(vectors), 1, keepdims=True)
        return vectors * ops.rsqrt(ops.maximum(squares, 1e-12))

    def rotation_by(self, degrees: Tensor) -> Tensor:
        """(N, 3, 3) rotations by the (N,) angles, about random axes."""
        half = ops.expand_dims(degrees, 1) * (math.pi / 360)
        axes = self.direction(degrees.shape[0])
        return quaternion_rotation(ops.concatenate([ops.cos(half), ops.sin(half) * axes], 1))

    def rotation(self, count: int, max_degrees: float, rank: int = 3) -> Tensor:
        """(count, rank, rank) rotations. At 180 degrees, all are equally likely."""
        if rank == 2:
            angle = self.uniform([count], -1, 1) * math.radians(max_degrees)
            return plane_rotation(ops.cos(angle), ops.sin(angle))
        if max_degrees >= 180:
            return quaternion_rotation(self.normal([count, 4]))
        # A uniform draw would give mostly angles near the limit. This keeps small ones common.
        return self.rotation_by(max_degrees * self.uniform([count]) ** 0.7)
