"""The native convolution, as `tensorflow/convolution.py` describes it."""

import jax

from keras_landmarks._backend.convolution_stock import convolve, with_fast_gradient

__all__ = ["convolve", "stacks_planes", "with_fast_gradient"]


def stacks_planes(volumes: jax.Array) -> bool:
    return False
