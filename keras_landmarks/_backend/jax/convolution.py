"""The native convolution, as `tensorflow/convolution.py` describes it."""

import inspect
from collections.abc import Callable

import jax

from keras_landmarks._backend.convolution_stock import convolve, with_fast_gradient

__all__ = ["as_one_program", "convolve", "stacks_planes", "with_fast_gradient"]


def stacks_planes(volumes: jax.Array, is_dilated: bool) -> bool:
    """On a CPU, XLA's own 3D convolution is several times slower, its gradient up to 300 times."""
    return jax.default_backend() == "cpu"


def as_one_program(function: Callable) -> Callable:
    return jax.jit(function, static_argnames=inspect.getfullargspec(function).kwonlyargs)
