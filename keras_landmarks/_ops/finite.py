"""A test for NaN and infinity that gives the same answer in every runtime."""

import tensorflow as tf

# Anything larger counts as infinite. LiteRT turns inf and NaN into the largest float, and the
# product of two values below this limit stays finite.
LARGEST = 1e18


def is_finite(values: tf.Tensor) -> tf.Tensor:
    return tf.abs(values) < LARGEST
