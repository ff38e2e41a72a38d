"""Compares a network before its decoder, for a model whose decoded outputs are all padding."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.split import Part, split
from keras_landmarks._export.verify.compare import beyond_tolerance, differences
from keras_landmarks._runtimes.keras_model import Specs
from keras_landmarks._runtimes.predictor import Arrays, Predictor


def check_network(
    model: keras.Model,
    specs: Specs,
    reference: Predictor,
    inputs: Arrays,
    exported: Callable[[Part], Predictor],
) -> float:
    """`exported` writes and opens the network. Returns the largest difference."""
    network, decoder = split(model, specs)
    if decoder is None or not network.specs:
        return 0.0
    tensors = {
        name: tf.constant(np.asarray(inputs[name], spec.dtype.as_numpy_dtype))
        for name, spec in network.specs.items()
    }
    expected = {name: np.asarray(x) for name, x in network.call(tensors).items()}
    found = differences(exported(network).run(inputs), expected)
    if off := beyond_tolerance(reference, found, expected):
        raise InputError(f"Before decoding, its values differ from Keras's by {off}.")
    return max(found.values())
