"""Softmax attention that keeps only one chunk of queries' similarities in memory at a time."""

from collections.abc import Callable

import tensorflow as tf

from keras_landmarks._ops.tensors import sizes

# The logit of a masked key. It is finite, so that softmax stays finite when every key is masked.
MASKED = -1e30


def attend(
    queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, usable: tf.Tensor, chunk_size: int
) -> tf.Tensor:
    """softmax(queries @ keys.T) @ values over the usable keys; zeros where an image has none.

    queries (B, Q, F), keys (B, K, F), values (B, K, V), usable (B, K) of 0 and 1 -> (B, Q, V).
    """
    bias = tf.expand_dims((1 - usable) * MASKED, 1)
    batch, count, _ = sizes(queries)

    def mix(chunk: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(tf.matmul(chunk, keys, transpose_b=True) + bias) @ values

    def rows(tensor: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        return tensor[:, start : start + chunk_size]

    def over_chunks(
        step: Callable[..., list[tf.Tensor]], state: list[tf.Tensor]
    ) -> list[tf.Tensor]:
        return tf.while_loop(
            lambda start, *_: start < count,
            lambda start, *state: [start + chunk_size, *step(start, *state)],
            [tf.constant(0), *state],
            [tf.TensorShape([]), *(tf.TensorShape([None, None, x.shape[2]]) for x in state)],
            parallel_iterations=1,
        )[1:]

    # The loop's own gradient would keep every chunk's similarities. This one recomputes them.
    @tf.custom_gradient
    def attention(
        queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor
    ) -> tuple[tf.Tensor, Callable]:
        def forward(start: tf.Tensor, done: tf.Tensor) -> list[tf.Tensor]:
            return [tf.concat([done, mix(rows(queries, start), keys, values)], 1)]

        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            def backward(start: tf.Tensor, *done: tf.Tensor) -> list[tf.Tensor]:
                operands = [rows(queries, start), keys, values]
                with tf.GradientTape() as tape:
                    tape.watch(operands)
                    mixed = mix(*operands)
                found = tape.gradient(mixed, operands, rows(upstream, start))
                return [tf.concat([done[0], found[0]], 1), done[1] + found[1], done[2] + found[2]]

            empty = [_no_rows(queries), tf.zeros_like(keys), tf.zeros_like(values)]
            return over_chunks(backward, empty)

        return over_chunks(forward, [_no_rows(values)])[0], gradient

    any_usable = tf.reshape(tf.reduce_max(usable, 1), [-1, 1, 1])
    return (
        tf.reshape(attention(queries, keys, values), [batch, count, values.shape[2]]) * any_usable
    )


def _no_rows(tensor: tf.Tensor) -> tf.Tensor:
    return tf.zeros([sizes(tensor)[0], 0, tensor.shape[2]])
