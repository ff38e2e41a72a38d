"""A SavedModel with the model's metadata inside."""

from contextlib import AbstractContextManager
from pathlib import Path
from unittest import mock

import keras
import tensorflow as tf

from keras_landmarks._export.signature import (
    METADATA_FORMAT,
    SAVED_MODEL_METADATA,
    call_by_name,
    input_specs,
    metadata_of,
)
from keras_landmarks._files import write_json
from keras_landmarks._ops.shapes import sizes


def write_saved_model(model: keras.Model, path: Path) -> None:
    @tf.function(autograph=False)
    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return call_by_name(model, inputs)

    with _upsampling_keeps_channels():
        signature = serve.get_concrete_function(**input_specs(model))
    module = tf.Module()
    module.weights = list(signature.variables)
    module.serve = signature
    tf.saved_model.save(module, str(path), signatures=signature)
    metadata = {"format": METADATA_FORMAT, **metadata_of(model)}
    write_json(path / SAVED_MODEL_METADATA, metadata)


def _upsampling_keeps_channels() -> AbstractContextManager:
    """On free sizes Keras's upsampling hides the channel count, which TFLite's Conv2D needs."""
    call = keras.layers.UpSampling2D.call

    def call_with_channels(layer: keras.layers.UpSampling2D, inputs: tf.Tensor) -> tf.Tensor:
        outputs = call(layer, inputs)
        outputs.set_shape(layer.compute_output_shape(inputs.shape))
        return tf.reshape(outputs, sizes(outputs))

    return mock.patch.object(keras.layers.UpSampling2D, "call", call_with_channels)
