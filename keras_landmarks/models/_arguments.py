"""Converts a model's saved config into its constructor's arguments."""

from typing import Any

import keras


def saved_arguments(config: dict[str, Any]) -> dict[str, Any]:
    arguments = keras.saving.deserialize_keras_object(config)
    for name, value in arguments.items():
        # Keras would build a `Sequential` only after the outer model, which needs its shapes now.
        if isinstance(value, keras.Sequential) and not value.built:
            value.build(config[name]["config"]["layers"][0]["config"]["batch_shape"])
    return arguments
