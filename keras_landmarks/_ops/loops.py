"""A loop that bounds memory and exports to builtin-only TFLite."""

from collections.abc import Callable

import tensorflow as tf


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
