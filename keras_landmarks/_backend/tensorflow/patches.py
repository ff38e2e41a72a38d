"""Copying patches out of a padded image, adding them back, and the loops over many patches."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_landmarks._backend.patches_layout import Axis

#: What the backend's kernels raise for a wrong shape, besides Python's own errors.
KERNEL_ERRORS: tuple[type[Exception], ...] = (tf.errors.OpError,)


def extract(padded: tf.Tensor, axes: Sequence[Axis]) -> tf.Tensor:
    """(B, *lengths, C) -> the values of (B, *grid, *size, C), in any shape."""
    batch, *_, channels = ops.shape(padded)
    cells = tf.reshape(padded, [batch, math.prod(axis.length for axis in axes), channels])
    return tf.gather(cells, _cell_indices(axes), axis=1)


def fold(patches: tf.Tensor, axes: Sequence[Axis]) -> tf.Tensor:
    """(B, *grid, prod(size) * C) -> (B, *lengths, C): the sum of all patches over each cell."""
    batch, *_, features = ops.shape(patches)
    channels = features // math.prod(axis.size for axis in axes)
    lengths = [axis.length for axis in axes]
    cells = math.prod(lengths)
    indices = _outer_sum([_range(batch) * cells, _cell_indices(axes)])
    rows = tf.reshape(patches, [-1, channels])
    summed = tf.scatter_nd(tf.expand_dims(indices, 1), rows, [batch * cells, channels])
    return tf.reshape(summed, [batch, *lengths, channels])


def _cell_indices(axes: Sequence[Axis]) -> tf.Tensor:
    """The flat index of every cell of every patch, in the order (*grid, *size)."""
    starts, offsets = [], []
    for index, axis in enumerate(axes):
        pitch = math.prod(later.length for later in axes[index + 1 :])
        starts.append(_range(axis.patches) * (axis.stride * pitch))
        offsets.append(_range(axis.size) * (axis.dilation * pitch))
    return _outer_sum([_outer_sum(starts), _outer_sum(offsets)])


def _range(count: Any) -> tf.Tensor:
    # In eager mode, TensorFlow's index arithmetic would take as long as the gather itself.
    return np.arange(count, dtype="int32") if tf.executing_eagerly() else tf.range(count)


def _outer_sum(vectors: Sequence[tf.Tensor]) -> tf.Tensor:
    reshape = np.reshape if tf.executing_eagerly() else tf.reshape
    total = vectors[0]
    for vector in vectors[1:]:
        total = reshape(reshape(total, [-1, 1]) + vector, [-1])
    return total


def map_blocks(
    classify: Callable[[tf.Tensor], tf.Tensor],
    count: Any,
    shape: Sequence[int],
    variables: Sequence[keras.Variable],
) -> tf.Tensor:
    """Stacks `classify(0) ... classify(count - 1)`, each a float32 tensor of the fixed `shape`.

    One runs at a time. `variables` are those that it reads.
    """
    result = tf.TensorSpec(shape, tf.float32)
    return tf.map_fn(classify, tf.range(count), fn_output_signature=result, parallel_iterations=1)


def laid_out_for_loss(scores: tf.Tensor) -> tf.Tensor:
    """The same map (B, *S, classes), in the order in memory that Keras's losses need."""
    return scores


def attend(chunks: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """softmax(chunk @ keys.T + bias) @ values for one chunk at a time, in the gradient too.

    chunks (N, B, Q, F), keys (B, K, F), values (B, K, V), bias (B, 1, K) -> (N, B, Q, V).
    """

    def mix(chunk: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(tf.matmul(chunk, keys, transpose_b=True) + bias) @ values

    # The loop's own gradient would keep every chunk's similarities. This one recomputes them.
    @tf.custom_gradient
    def attention(
        chunks: tf.Tensor, keys: tf.Tensor, values: tf.Tensor
    ) -> tuple[tf.Tensor, Callable]:
        def forward(index: tf.Tensor, done: tf.Tensor) -> list[tf.Tensor]:
            return [_rolled_in(done, mix(tf.gather(chunks, index), keys, values))]

        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            def backward(index: tf.Tensor, *done: tf.Tensor) -> list[tf.Tensor]:
                operands = [tf.gather(chunks, index), keys, values]
                with tf.GradientTape() as tape:
                    tape.watch(operands)
                    mixed = mix(*operands)
                found = tape.gradient(mixed, operands, tf.gather(upstream, index))
                return [_rolled_in(done[0], found[0]), done[1] + found[1], done[2] + found[2]]

            return _for_each_chunk(backward, [tf.zeros_like(x) for x in (chunks, keys, values)])

        empty = tf.zeros([*ops.shape(chunks)[:-1], values.shape[-1]])
        return _for_each_chunk(forward, [empty])[0], gradient

    return attention(chunks, keys, values)


def _for_each_chunk(
    step: Callable[..., list[tf.Tensor]], state: list[tf.Tensor]
) -> list[tf.Tensor]:
    count = ops.shape(state[0])[0]

    def body(index: tf.Tensor, *old: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(step(index, *old), old, strict=True)
        return [index + 1, *(tf.ensure_shape(new, before.shape) for new, before in pairs)]

    start = [tf.constant(0), *state]
    return tf.while_loop(lambda index, *_: index < count, body, start, parallel_iterations=1)[1:]


def _rolled_in(done: tf.Tensor, chunk: tf.Tensor) -> tf.Tensor:
    """XLA needs a state of fixed shape, and LiteRT has no TensorArray of free sizes."""
    return tf.concat([done[1:], tf.expand_dims(chunk, 0)], 0)
