"""A SavedModel with the model's metadata inside."""

from pathlib import Path

import keras
import tensorflow as tf

from keras_landmarks._export.bytes_signature import BYTES_SIGNATURE, bytes_signature
from keras_landmarks._export.signature import (
    METADATA_FORMAT,
    SAVED_MODEL_METADATA,
    Specs,
    metadata_of,
    trace,
)
from keras_landmarks._files import write_json

DEFAULT_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


def write_saved_model(
    model: keras.Model, path: Path, specs: Specs | None = None, *, for_serving: bool = False
) -> None:
    """`for_serving` gives an image model its second signature, which TFLite cannot convert."""
    metadata = metadata_of(model)
    module = tf.Module()
    module.serve = trace(model, specs)
    module.weights = list(module.serve.variables)
    signatures = {DEFAULT_SIGNATURE: module.serve}
    if for_serving and (from_bytes := bytes_signature(module.serve, metadata)):
        signatures[BYTES_SIGNATURE] = from_bytes
    tf.saved_model.save(module, str(path), signatures=signatures)
    write_json(path / SAVED_MODEL_METADATA, {"format": METADATA_FORMAT, **metadata})
