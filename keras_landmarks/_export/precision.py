"""A float32 copy of a model, for the formats that compute in nothing narrower."""

from typing import Any

import keras

from keras_landmarks._errors import InputError
from keras_landmarks._internals import all_layers

NARROW_POLICIES = ("mixed_float16", "mixed_bfloat16", "float16", "bfloat16")


def in_float32(model: keras.Model) -> keras.Model:
    """Returns the model if it is float32 already, or else a float32 copy with its weights."""
    layers = all_layers(model)
    if all(layer.dtype_policy.name not in NARROW_POLICIES for layer in layers):
        return model
    try:
        config = _widened(keras.saving.serialize_keras_object(model))
        classes = {type(layer).__name__: type(layer) for layer in layers}
        twin = keras.saving.deserialize_keras_object(config, custom_objects=classes)
        twin.set_weights(model.get_weights())
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"The format is in float32, and the model {model.name!r} cannot be copied from its "
            "config. Build it under the float32 policy, and give it these weights."
        ) from error
    # If the metadata is a plain attribute, the config does not carry it.
    if hasattr(model, "metadata") and not hasattr(twin, "metadata"):
        twin.metadata = model.metadata
    return twin


def _widened(config: Any) -> Any:
    if isinstance(config, dict):
        return {key: _widened(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return type(config)(map(_widened, config))
    return "float32" if isinstance(config, str) and config in NARROW_POLICIES else config
