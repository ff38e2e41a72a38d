"""What the models share in saving their configuration and their metadata."""

import json
from collections.abc import Mapping
from typing import Any

import keras


def saved_arguments(config: dict[str, Any]) -> dict[str, Any]:
    arguments = keras.saving.deserialize_keras_object(config)
    for name, value in arguments.items():
        # Keras would build a `Sequential` only after the outer model, which needs its shapes now.
        if isinstance(value, keras.Sequential) and not value.built:
            value.build(config[name]["config"]["layers"][0]["config"]["batch_shape"])
    return arguments


class HasMetadata:
    """A mixin for models with `metadata`: JSON values that are saved and exported with them."""

    @property
    def metadata(self) -> dict[str, Any]:
        return self._assigned_metadata() | self._derived_metadata()

    @metadata.setter
    def metadata(self, metadata: Mapping[str, Any]) -> None:
        # Stored as text, because Keras would track lists and dictionaries as parts of the model.
        self._metadata_text = json.dumps(dict(metadata))

    def _assigned_metadata(self) -> dict[str, Any]:
        return json.loads(self._metadata_text)

    def _derived_metadata(self) -> dict[str, Any]:
        return {}
