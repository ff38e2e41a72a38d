"""Small tensor helpers that behave the same in every runtime and on any number of replicas."""

from collections.abc import Callable

import tensorflow as tf

# Anything larger counts as infinite. LiteRT turns inf and NaN into the largest float, and the
# product of two values below this limit stays finite.
LARGEST = 1e18


def sizes(tensor: tf.Tensor) -> list[int | tf.Tensor]:
    """Each axis's length: a Python integer where it is known, a scalar tensor otherwise."""
    dynamic = tf.shape(tensor)
    return [dynamic[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


def is_finite(values: tf.Tensor) -> tf.Tensor:
    return tf.abs(values) < LARGEST


def map_rows(
    row: Callable[[tf.Tensor], tf.Tensor], count: int | tf.Tensor, shape: list
) -> tf.Tensor:
    """Stacks `row(0) ... row(count - 1)`, each a float32 tensor of `shape`, one at a time."""
    indices = tf.expand_dims(tf.range(count), 1)

    def fill(index: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        filled = tf.where(indices == index, tf.reshape(row(index), [1, -1]), rows)
        return index + 1, tf.ensure_shape(tf.reshape(filled, tf.shape(rows)), rows.shape)

    empty = tf.zeros([count, tf.reduce_prod(shape)])
    _, rows = tf.while_loop(lambda index, _: index < count, fill, (0, empty), parallel_iterations=1)
    return tf.reshape(rows, [count, *shape])


def replica_count() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def batch_total(values: tf.Tensor) -> tf.Tensor:
    """The sum of `values` over all replicas. It is meant for counts, and has no gradient."""
    total = tf.stop_gradient(tf.reduce_sum(values))
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", total) if context and replica_count() > 1 else total
