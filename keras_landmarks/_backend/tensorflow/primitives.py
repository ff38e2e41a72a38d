"""Small operations whose `keras.ops` form is missing, slower, or not built into TFLite."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_landmarks._internals import is_compiling_with_xla


def gather(values: tf.Tensor, indices: tf.Tensor, axis: int = 0) -> tf.Tensor:
    """`keras.ops.take` for indices that are in range and not negative, which saves three ops."""
    return tf.gather(values, indices, axis=axis)


def gather_nd(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """The last axis of `indices` holds positions on the first axes of `values`, all in range."""
    return tf.gather_nd(values, indices)


def argmax(values: tf.Tensor, axis: int) -> tf.Tensor:
    """Returns int32. A tie goes to the lower index."""
    return tf.argmax(values, axis, tf.int32)


def candidates(mask: tf.Tensor) -> tf.Tensor:
    """Rising int32 indices into a flat mask. They include each true value, and perhaps others.

    Where sizes must be known in advance, they are all indices.
    """
    everything = tf.range(tf.size(mask))
    if is_compiling_with_xla():
        return everything
    # The first is always there, so that no runtime gets an empty tensor.
    return tf.cast(tf.reshape(tf.where(mask | (everything == 0)), [-1]), tf.int32)


def checked(tensor: tf.Tensor, condition: tf.Tensor, problem: str) -> tf.Tensor:
    """Returns `tensor`, or fails with `problem` unless all of `condition` is true.

    JAX cannot fail on values while it compiles, so there only a condition on sizes always counts.
    """
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(condition), [problem])]):
        return tf.identity(tensor)


def map_rows(
    row: Callable[[tf.Tensor], tf.Tensor], count: int | tf.Tensor, shape: Sequence
) -> tf.Tensor:
    """Stacks `row(0) ... row(count - 1)`, each a float32 tensor of `shape`, one at a time."""
    indices = tf.expand_dims(tf.range(count), 1)

    def fill(index: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        filled = tf.where(indices == index, tf.reshape(row(index), [1, -1]), rows)
        return index + 1, tf.ensure_shape(tf.reshape(filled, tf.shape(rows)), rows.shape)

    empty = tf.zeros([count, tf.reduce_prod(shape)])
    # XLA needs the maximum for the gradient.
    options = {"parallel_iterations": 1, "maximum_iterations": count}
    _, rows = tf.while_loop(lambda index, _: index < count, fill, (0, empty), **options)
    return tf.reshape(rows, [count, *shape])


def replica_count() -> int:
    """How many replicas each see a part of the batch."""
    return tf.distribute.get_strategy().num_replicas_in_sync


def batch_total(values: tf.Tensor) -> tf.Tensor:
    """The sum of `values` over all replicas. It is meant for counts, and has no gradient."""
    total = tf.stop_gradient(tf.reduce_sum(values))
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", total) if context and replica_count() > 1 else total
