"""A model's saved configuration as its constructor's arguments."""

from typing import Any

import keras


def saved_arguments(config: dict[str, Any]) -> dict[str, Any]:
    arguments = keras.saving.deserialize_keras_object(config)
    for name, value in arguments.items():
        # Keras builds a `Sequential` only after the model around it, which needs its shapes now.
        if isinstance(value, keras.Sequential) and not value.built:
            value.build(config[name]["config"]["layers"][0]["config"]["batch_shape"])
    return arguments
