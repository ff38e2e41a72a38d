"""Finds the few votes in a large grid, and sums them into heatmaps."""

import itertools
import math
from typing import NamedTuple

import tensorflow as tf

from keras_landmarks._ops.tensors import is_finite, sizes

# Voxels are grouped into rows, and a row is searched only if its maximum reaches the threshold.
# A row is ROW_DEPTH runs of at least VECTOR_WIDTH values, a shape whose maximum vectorises.
ROW_DEPTH = 16
VECTOR_WIDTH = 16
# Longer offsets leave any grid, and could overflow the cast to integers.
MAX_OFFSET = 1e9


class Votes(NamedTuple):
    """N votes. The last is a dummy of weight zero, so that no runtime gets an empty tensor."""

    image: tf.Tensor  # (N,) int32
    landmark: tf.Tensor  # (N,) int32
    voter: tf.Tensor  # (N, D) int32
    offset: tf.Tensor  # (N, D), finite
    weight: tf.Tensor  # (N,)


def count_landmarks(
    probabilities: tuple[int | None, ...], offsets: tuple[int | None, ...], rank: int
) -> int:
    """K, from the shapes of the two tensors. Raises if they do not belong together."""
    received = f"Received probabilities {tuple(probabilities)} and offsets {tuple(offsets)}"
    if len(probabilities) != rank + 2 or len(offsets) != rank + 2:
        raise ValueError(f"Expected (batch, {rank} spatial axes, channels) twice. {received}")
    if not tf.TensorShape(probabilities[:-1]).is_compatible_with(offsets[:-1]):
        raise ValueError(f"Probabilities and offsets must share batch and grid. {received}")
    landmarks, remainder = divmod(offsets[-1] or 0, rank)
    if remainder or not landmarks or probabilities[-1] not in (landmarks, landmarks + 1):
        raise ValueError(
            f"For K landmarks, offsets need {rank} * K channels, and probabilities K or 1 + K. "
            f"{received}"
        )
    return landmarks


def find_votes(probabilities: tf.Tensor, offsets: tf.Tensor, threshold: float) -> Votes:
    """Reads the probabilities once, and the offsets only where there is a vote."""
    rank, channels = offsets.shape.rank - 2, probabilities.shape[-1]
    landmarks = offsets.shape[-1] // rank
    background = channels - landmarks
    if not probabilities.shape[:-1].is_fully_defined() or not offsets.shape.is_fully_defined():
        # Fails on grids that differ, which would otherwise be read as wrong votes.
        same = tf.reduce_all(tf.shape(probabilities)[:-1] == tf.shape(offsets)[:-1])
        guard = tf.debugging.Assert(same, ["Probabilities and offsets must share batch and grid."])
        with tf.control_dependencies([guard]):
            offsets = tf.identity(offsets)
    table = tf.reshape(probabilities, [-1, channels])
    voxel, landmark = _search(tf.stop_gradient(table), background, threshold)
    real = tf.range(tf.size(voxel)) < tf.size(voxel) - 1

    weight = _look_up(table, voxel, landmark + background)
    offset_table = tf.reshape(offsets, [-1, rank * landmarks])
    offset = tf.stack(
        [_look_up(offset_table, voxel, axis * landmarks + landmark) for axis in range(rank)], 1
    )
    usable = tf.abs(offset) < MAX_OFFSET
    voter = []
    for size in reversed(sizes(offsets)[1:-1]):
        voter.append(voxel % size)
        voxel //= size
    return Votes(
        image=voxel,
        landmark=landmark,
        voter=tf.stack(voter[::-1], 1),
        offset=tf.where(usable, offset, 0.0),
        weight=tf.where(real & is_finite(weight) & tf.reduce_all(usable, 1), weight, 0.0),
    )


def sum_votes(votes: Votes, shape: list, interpolation: str, margin: int) -> tf.Tensor:
    """Heatmaps of `shape` (B, *S, K), in which the voters' grid starts at index `margin`."""
    rank, grid = len(shape) - 2, tf.stack(shape[1:-1])
    weight = tf.expand_dims(votes.weight, 1)
    if interpolation == "nearest":
        corners = tf.zeros([1, rank], tf.int32)
        whole = tf.floor(votes.offset + 0.5)
    else:
        corners = tf.constant(list(itertools.product((0, 1), repeat=rank)))
        whole = tf.floor(votes.offset)
    start = votes.voter + tf.cast(whole, tf.int32) + margin

    voxel = tf.expand_dims(votes.image, 1)
    for axis in range(rank):
        cell = start[:, axis : axis + 1] + corners[:, axis]
        if interpolation == "linear":
            fraction = votes.offset[:, axis : axis + 1] - whole[:, axis : axis + 1]
            upper = tf.cast(corners[:, axis], tf.float32)
            weight *= fraction * (2 * upper - 1) + (1 - upper)
        # Runtimes treat an index out of range differently, so use a valid cell and no weight.
        clipped = tf.minimum(tf.maximum(cell, 0), grid[axis] - 1)
        weight *= tf.cast(clipped == cell, tf.float32)
        voxel = voxel * grid[axis] + clipped

    landmark = tf.expand_dims(votes.landmark, 1) + tf.zeros_like(voxel)
    table_shape = tf.cast(tf.stack([math.prod(shape[:-1]), shape[-1]]), tf.int64)
    table = tf.scatter_nd(_wide_index(voxel, landmark), tf.reshape(weight, [-1]), table_shape)
    return tf.reshape(table, shape)


def _search(table: tf.Tensor, background: int, threshold: float) -> tuple[tf.Tensor, tf.Tensor]:
    """The voxel and landmark of every vote in a (voxels, channels) table, then a dummy (0, 0)."""
    voxels, channels = sizes(table)
    run = VECTOR_WIDTH // math.gcd(VECTOR_WIDTH, channels) if channels < VECTOR_WIDTH else 1
    row_length = ROW_DEPTH * run
    rows = voxels // row_length
    # A slice from the start shares its buffer; padding the table would copy it.
    whole_rows = tf.reshape(table[: rows * row_length], [rows, ROW_DEPTH, run * channels])
    is_landmark = tf.constant([channel >= background for channel in range(channels)])
    # Testing "not below" also keeps a row whose maximum is NaN.
    reached = ~(tf.reduce_max(whole_rows, 1) < threshold) & tf.tile(is_landmark, [run])
    busy = tf.cast(tf.reshape(tf.where(tf.reduce_any(reached, 1)), [-1]), tf.int32)
    # Add the last, partial row and the dummy, unless the batch is empty, as a replica's may be.
    spare = tf.minimum(voxels, 1)
    busy = tf.concat([busy, tf.fill([spare], rows)], 0)

    candidates = tf.reshape(tf.expand_dims(busy * row_length, 1) + tf.range(row_length), [-1])
    values = tf.gather(table, tf.minimum(candidates, voxels - 1))
    hits = (values >= threshold) & is_landmark & tf.expand_dims(candidates < voxels, 1)
    found = tf.concat(
        [tf.cast(tf.where(hits), tf.int32), tf.tile([[0, background]], [spare, 1])], 0
    )
    return tf.minimum(tf.gather(candidates, found[:, 0]), voxels - 1), found[:, 1] - background


def _look_up(table: tf.Tensor, voxel: tf.Tensor, channel: tf.Tensor) -> tf.Tensor:
    return tf.gather_nd(table, _wide_index(voxel, channel))


def _wide_index(voxel: tf.Tensor, channel: tf.Tensor) -> tf.Tensor:
    # Voxels times channels can pass 2^31, and kernels compute in the type of their indices.
    return tf.cast(tf.stack([tf.reshape(voxel, [-1]), tf.reshape(channel, [-1])], 1), tf.int64)
