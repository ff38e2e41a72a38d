"""What the layers and models share: saving, and float32 computation."""

import inspect
from typing import Any, TypeVar

import keras

from keras_landmarks._errors import refuse_newer

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"keras-landmarks needs Keras's TensorFlow backend, but it is {keras.backend.backend()!r}. "
        "Set KERAS_BACKEND=tensorflow before Keras is imported."
    )

Shape = tuple[int | None, ...]

Saved = TypeVar("Saved", bound=type)

#: The version of saved configs. A model always stores it; a layer only once it is above 1.
FORMAT = 1


def register(cls: Saved) -> Saved:
    """Registers the class for `.keras` files, and makes it refuse configs of a newer format."""
    saved: Any = cls
    get_config, from_config = saved.get_config, saved.from_config.__func__

    def numbered_config(self: keras.Model) -> dict[str, Any]:
        return {**get_config(self), "format": FORMAT}

    def from_numbered_config(own: type, config: dict[str, Any], **options: Any) -> Any:
        config = dict(config)
        refuse_newer(config.pop("format", 1), FORMAT, f"The saved {own.__name__}")
        return from_config(own, config, **options)

    if issubclass(cls, keras.Model):
        saved.get_config = numbered_config
    saved.from_config = classmethod(from_numbered_config)
    return keras.saving.register_keras_serializable(package="keras_landmarks")(cls)


def saves_arguments(cls: Saved) -> Saved:
    """Adds a `get_config` that stores each named constructor argument, read from its attribute."""
    saved: Any = cls
    inherited = saved.get_config
    _, *parameters = inspect.signature(saved.__init__).parameters.values()
    names = [x.name for x in parameters if x.kind is not x.VAR_KEYWORD]

    def get_config(self: Any) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in names}
        for name in config.keys() & {"activation", "hidden_activation"}:
            config[name] = keras.activations.serialize(config[name])
        return {**inherited(self), **config}

    saved.get_config = get_config
    return cls


class Float32Layer(keras.layers.Layer):
    """A layer that computes in float32 under any dtype policy, as coordinates must."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
