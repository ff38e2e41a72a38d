"""Finds the peaks of heatmaps, or moves given points to the nearest ones."""

import itertools
import math

import tensorflow as tf

from keras_landmarks._ops.tensors import is_finite, sizes

STEPS = 2


def heaviest_window(heatmaps: tf.Tensor, window: int) -> tuple[tf.Tensor, tf.Tensor]:
    """(B, *S, K) -> the centroid (B, K, D) and mass (B, K) of each heatmap's heaviest window."""
    batch, *grid, landmarks = shape = sizes(heatmaps)
    before = (window - 1) // 2
    sums = tf.stop_gradient(heatmaps)
    for axis, size in enumerate(grid, start=1):
        # Runtimes copy one row of the last axis at a time, so merge all later axes into this one.
        inner = math.prod(shape[axis + 1 :])
        lines = tf.reshape(sums, [-1, size * inner])
        lines = tf.pad(lines, [[0, 0], [before * inner, (window - 1 - before) * inner]])
        shifted = [lines[:, step * inner : (step + size) * inner] for step in range(window)]
        sums = sum(shifted[1:], shifted[0])
    best = tf.argmax(tf.reshape(sums, [batch, -1, landmarks]), 1, output_type=tf.int32)

    steps = list(itertools.product(range(-before, window - before), repeat=len(grid)))
    voxel = tf.reshape(tf.range(batch), [-1, 1, 1])
    inside, centre = 1.0, []
    for axis, size in enumerate(grid):
        centre.append(best // math.prod(grid[axis + 1 :]) % size)
        cell = tf.expand_dims(centre[-1], -1) + [step[axis] for step in steps]
        clipped = tf.minimum(tf.maximum(cell, 0), size - 1)
        inside *= tf.cast(clipped == cell, tf.float32)
        voxel = voxel * size + clipped
    landmark = tf.reshape(tf.range(landmarks), [-1, 1]) + tf.zeros_like(voxel)
    index = tf.cast(tf.stack([voxel, landmark], -1), tf.int64)
    weights = tf.gather_nd(tf.reshape(heatmaps, [-1, landmarks]), index)
    weights = inside * tf.where(is_finite(weights), weights, 0.0)

    mass = tf.reduce_sum(weights, -1)
    moments = tf.reduce_sum(tf.expand_dims(weights, -1) * tf.constant(steps, tf.float32), 2)
    shift = moments / tf.expand_dims(tf.where(mass > 0, mass, 1.0), -1)
    return tf.cast(tf.stack(centre, -1), tf.float32) + shift, mass


def cells_within(points: tf.Tensor, radius: float, grid: list) -> tf.Tensor:
    """How many cells of `grid` lie within `radius` of each of the (N, D) points."""
    reach = math.ceil(radius)
    steps = tf.range(-reach, reach + 2, dtype=tf.float32)
    squared = tf.zeros_like(points[:, :1])
    for axis, size in enumerate(grid):
        cell = tf.floor(points[:, axis : axis + 1]) + steps
        inside = (cell >= 0) & (cell < tf.cast(size, tf.float32))
        along = tf.where(inside, tf.square(cell - points[:, axis : axis + 1]), 2 * radius**2)
        squared = tf.expand_dims(squared, 2) + tf.expand_dims(along, 1)
        squared = tf.reshape(squared, [-1, (2 * reach + 2) ** (axis + 1)])
    # The margin keeps rounding errors from deciding about cells that lie exactly at the radius.
    return tf.reduce_sum(tf.cast(squared < radius**2 * (1 - 1e-4), tf.float32), 1)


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
