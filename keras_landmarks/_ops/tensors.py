"""Small tensor helpers that behave the same on every backend and in every runtime."""

from typing import Any

from keras import ops

from keras_landmarks._backend import Tensor

# Anything larger counts as infinite. LiteRT turns inf and NaN into the largest float, and the
# product of two values below this limit stays finite.
LARGEST = 1e18


def sizes(tensor: Tensor) -> list[Any]:
    """Each axis's length: an integer, or a scalar tensor where TensorFlow does not know it."""
    return list(ops.shape(tensor))


def is_finite(values: Tensor) -> Tensor:
    return ops.abs(values) < LARGEST
