"""The intensity levels of a scan, estimated from a small sample of its voxels."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_landmarks._ops.tensors import LARGEST

# The number is even, so that reversing an axis samples the same voxels.
SAMPLES_A_SIDE = 48
#: The share of voxels at either end that lies beyond a scan's `floor` and `top`.
TAIL = 0.001
#: At least this share of a scan must be empty for `air` to be the level of empty space.
LEAST_AIR = 0.05
#: An image of over 8 bits can exceed its data set's white. It is clipped at this multiple of it.
MOST_OVER_WHITE = 4


class Levels(NamedTuple):
    floor: tf.Tensor
    top: tf.Tensor
    #: The darkest and the brightest level after smoothing, which removes the extremes of noise.
    air: tf.Tensor
    matter: tf.Tensor
    #: The mean absolute deviation of a voxel of air.
    noise: tf.Tensor

    @property
    def contrast(self) -> tf.Tensor:
        return self.matter - self.air

    @property
    def tolerance(self) -> tf.Tensor:
        """How far a voxel may be from a level and still belong to it."""
        return 0.1 * self.contrast + 2 * self.noise


def sampled(values: tf.Tensor) -> tf.Tensor:
    """Evenly spaced voxels of (D, H, W), both faces included. Averaging would hide constants."""
    for axis in range(3):
        size = tf.shape(values)[axis]
        count = tf.minimum(size, SAMPLES_A_SIDE)
        step = tf.cast(size - 1, tf.float32) / tf.cast(tf.maximum(count - 1, 1), tf.float32)
        indices = tf.cast(tf.cast(tf.range(count), tf.float32) * step + 0.5, tf.int32)
        values = tf.gather(values, indices, axis=axis)
    return values


def levels(samples: tf.Tensor, counted: tf.Tensor) -> Levels:
    """Uses only the samples at which the 0-or-1 mask `counted` is 1."""
    weights = around(counted, tf.add)
    smooth = around(samples * counted, tf.add) / tf.maximum(weights, 1.0)
    total, others = tf.reduce_sum(counted), (1 - counted) * LARGEST

    def highest(values: tf.Tensor, share: float) -> tf.Tensor:
        return at_rank(values * counted - others, total * share)

    air = -highest(-smooth, LEAST_AIR)
    in_air = counted * ones_where(smooth <= air)
    noise = tf.reduce_sum(in_air * tf.abs(samples - smooth)) / (tf.reduce_sum(in_air) + 1e-6)
    return Levels(
        -highest(-samples, TAIL), highest(samples, TAIL), air, highest(smooth, TAIL), noise
    )


def at_rank(values: tf.Tensor, rank: tf.Tensor) -> tf.Tensor:
    """The value that `rank` others exceed."""
    count = tf.minimum(tf.cast(rank, tf.int32) + 1, tf.size(values))
    return tf.math.top_k(tf.reshape(values, [-1]), count).values[count - 1]


def around(values: tf.Tensor, combine: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """Combines each voxel with its 26 neighbours, which are 0 beyond the faces."""
    values = tf.pad(values, [[1, 1]] * 3)
    values = combine(combine(values[:-2], values[1:-1]), values[2:])
    values = combine(combine(values[:, :-2], values[:, 1:-1]), values[:, 2:])
    return combine(combine(values[:, :, :-2], values[:, :, 1:-1]), values[:, :, 2:])


def ones_where(condition: tf.Tensor) -> tf.Tensor:
    return tf.cast(condition, tf.float32)


def count_of(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.size(values), tf.float32)
