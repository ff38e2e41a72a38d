"""Lets JAX and PyTorch run a model inside a loop, and run it again for the gradient."""

from collections.abc import Callable, Sequence

import keras

from keras_landmarks._backend import Tensor


def at_present_values(function: Callable, variables: Sequence[keras.Variable]) -> Callable:
    """Whenever the result is called, it sees the values that `variables` have now.

    What it assigns to them is dropped, as are its layers' activity losses.
    """
    values = [(variable, variable.value) for variable in variables]

    def scoped(index: Tensor) -> Tensor:
        with keras.StatelessScope(values):
            return function(index)

    return scoped
