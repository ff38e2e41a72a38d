"""Moves points to the nearest mode of a heatmap."""

import itertools
import math

import tensorflow as tf

from keras_landmarks._ops.shapes import sizes

STEPS = 2


def mean_shift(
    heatmaps: tf.Tensor, points: tf.Tensor, *, bandwidth: float, start_mass: float
) -> tf.Tensor:
    """(B, H, W, K) and (B, N, K, 2) as (row, column) -> (B, N, K, 2).

    Each step moves a point to the mean of its own heatmap, weighted by a Gaussian around the point.
    A weight of `start_mass` is added at the starting position, so an empty heatmap moves nothing.
    """
    batch, height, width, count = sizes(heatmaps)
    reach = math.ceil(2 * bandwidth)
    window = tf.constant(list(itertools.product(range(-reach, reach + 1), repeat=2)), tf.float32)
    last = tf.cast(tf.stack([height, width]), tf.float32) - 1

    start = tf.reshape(points, [-1, 1, 2])
    nearest = tf.floor(start + 0.5)
    # NaN also fails this comparison, which keeps it out of the indices.
    cells = tf.where(tf.abs(nearest) < 1e6, nearest, -1e6) + window
    clipped = tf.minimum(tf.maximum(cells, 0.0), last)
    inside = tf.cast(tf.reduce_sum(tf.abs(cells - clipped), -1) < 0.5, tf.float32)
    rows, columns = tf.unstack(tf.cast(clipped, tf.int32), axis=-1)
    owner = tf.expand_dims(tf.range(tf.shape(start)[0]), -1)
    image, keypoint = owner // (tf.shape(points)[1] * count), owner % count
    flat = ((image * height + rows) * width + columns) * count + keypoint
    mass = tf.gather(tf.reshape(heatmaps, [-1]), flat) * inside

    away = cells - start
    shift = tf.zeros_like(start)
    for _ in range(STEPS):
        closeness = tf.exp(tf.reduce_sum(tf.square(away - shift), -1) / (-2 * bandwidth**2))
        weights = tf.expand_dims(mass * closeness, -1)
        total = tf.reduce_sum(weights, 1, keepdims=True) + start_mass
        shift = tf.reduce_sum(weights * away, 1, keepdims=True) / total
    return tf.reshape(start + shift, [batch, *sizes(points)[1:]])
