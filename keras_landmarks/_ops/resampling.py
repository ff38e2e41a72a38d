"""Resamples images and volumes of any size, in builtin TFLite ops."""

import math

import tensorflow as tf

from keras_landmarks._geometry.grids import cells_to_voxels
from keras_landmarks._geometry.tensor_affines import compose
from keras_landmarks._ops.tensors import sizes

FAR_OUTSIDE = 1e20


def sample(image: tf.Tensor, grids: tf.Tensor, shape: list) -> tf.Tensor:
    """Interpolates (*S, C) linearly on N grids of `shape` -> (N, *shape, C), with zeros outside.

    `grids` (N, D + 1, D + 1) maps a grid's index to the image's.
    """
    rank = len(shape)
    *grid, channels = sizes(image)
    # LiteRT pads one row of the last axis at a time, so merge the channels into the previous axis.
    rows = tf.reshape(image, [*grid[:-1], grid[-1] * channels])
    padded = tf.pad(rows, [[1, 2]] * (rank - 1) + [[channels, 2 * channels]])
    extent = [size + 3 for size in grid]
    # Keep NaN out of the indices. Clipping the indices instead is slow, as LiteRT's integers are.
    grids = tf.where(tf.abs(grids) < FAR_OUTSIDE, grids, -FAR_OUTSIDE)
    start, fractions = 0, []
    for axis in range(rank):
        position = grids[:, axis, rank:] + 1
        for along, size in enumerate(shape):
            steps = grids[:, axis, along : along + 1] * tf.cast(tf.range(size), tf.float32)
            position = tf.expand_dims(position, 2) + tf.expand_dims(steps, 1)
            position = tf.reshape(position, [tf.shape(grids)[0], -1])
        last = tf.cast(extent[axis] - 2, tf.float32)
        position = tf.minimum(tf.maximum(tf.reshape(position, [-1]), 0.0), last)
        cell = tf.floor(position)
        fractions.append(position - cell)
        start = start * extent[axis] + tf.cast(cell, tf.int32)
    values = tf.reshape(padded, [-1] if channels == 1 else [-1, channels])

    def blend(axis: int, offset: int | tf.Tensor) -> tf.Tensor:
        if axis == rank:
            return tf.gather(values, start + offset)
        lower = blend(axis + 1, offset)
        upper = blend(axis + 1, offset + math.prod(extent[axis + 1 :]))
        fraction = fractions[axis] if channels == 1 else tf.expand_dims(fractions[axis], 1)
        return lower + fraction * (upper - lower)

    return tf.reshape(blend(0, 0), [sizes(grids)[0], *shape, channels])


def shrink(volume: tf.Tensor, factors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Smooths and shrinks (D, H, W) by about `factors` (3,), over the same field of view.

    Also returns the affine from a new index to an old one. Reversing or reordering the input's
    axes only reverses or reorders the result.
    """
    old = tf.cast(tf.shape(volume), tf.float32)
    # Common spacings give exact halves, where rounding at 0.5 would depend on float noise.
    new = tf.maximum(tf.floor(old / tf.maximum(factors, 1.0) + 0.537), 1.0)
    new = tf.where(new < old, new, old)  # A NaN would be cast to a size of 2^31.
    steps = old / new
    # Skip a scan that is already coarse enough: it would be multiplied by three identity matrices.
    volume = tf.cond(tf.reduce_any(new < old), lambda: _averaged(volume, new), lambda: volume)
    return volume, compose(tf.eye(3) * steps, cells_to_voxels(tf.zeros(3), steps))


def _averaged(volume: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    old = tf.cast(tf.shape(volume), tf.float32)
    steps = old / new
    for axis in range(3):
        centres = cells_to_voxels(_float_range(new[axis]), steps[axis])
        distances = tf.abs(tf.expand_dims(centres, 1) - _float_range(old[axis]))
        weights = tf.maximum(steps[axis] - distances, 0.0)
        weights /= tf.reduce_sum(weights, 1, keepdims=True)
        # Each product moves its axis to the end, so three of them restore the order.
        # The batch axis of length one is there because LiteRT accelerates batched products.
        lines = tf.reshape(volume, [1, tf.cast(old[axis], tf.int32), -1])
        volume = tf.matmul(tf.transpose(lines, [0, 2, 1]), tf.expand_dims(tf.transpose(weights), 0))
    return tf.ensure_shape(tf.reshape(volume, tf.cast(new, tf.int32)), [None] * 3)


def _float_range(count: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.range(tf.cast(count, tf.int32)), tf.float32)
