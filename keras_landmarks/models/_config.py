"""What the models share in saving and cloning their configuration and their metadata."""

import json
from collections.abc import Mapping
from typing import Any

import keras

from keras_landmarks._internals import convert_clones, input_structure, output_structure


def saved_arguments(config: dict[str, Any]) -> dict[str, Any]:
    arguments = keras.saving.deserialize_keras_object(config)
    for name, value in arguments.items():
        # Keras would build a `Sequential` only after the outer model, which needs its shapes now.
        if isinstance(value, keras.Sequential) and not value.built:
            value.build(config[name]["config"]["layers"][0]["config"]["batch_shape"])
    return arguments


class ClonesAsItself:
    """A mixin for functional models, so that `keras.models.clone_model` keeps their class.

    The clone gets the cloned graph and the `cloned_attributes`; its own constructor does not run.
    So the class must reach its layers through `get_layer` or `layers`.
    """

    cloned_attributes: tuple[str, ...] = ()


def _as_own_class(model: Any, plain: keras.Model) -> keras.Model:
    cls: Any = type(model)
    clone = cls.__new__(cls)
    super(ClonesAsItself, clone).__init__(
        input_structure(plain), output_structure(plain), name=plain.name
    )
    for name in model.cloned_attributes:
        setattr(clone, name, getattr(model, name))
    if model.compiled:
        clone.compile_from_config(model.get_compile_config())
    return clone


convert_clones(ClonesAsItself, _as_own_class)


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
