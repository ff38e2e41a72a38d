"""What the layers and models share: saving, and float32 computation."""

import inspect
from typing import Any, TypeVar

import keras

from keras_landmarks._errors import refuse_newer

Shape = tuple[int | None, ...]

Saved = TypeVar("Saved", bound=type)

#: The version of saved configs. A model always stores it; a layer only once it is above 1.
FORMAT = 1


def register(cls: Saved) -> Saved:
    """Registers the class for `.keras` files, and makes it refuse configs of a newer format.

    Unless it has a `get_config` of ours, each named constructor argument is saved from the
    attribute of the same name.
    """
    saved: Any = cls
    get_config, from_config = saved.get_config, saved.from_config.__func__
    _, *parameters = inspect.signature(saved.__init__).parameters.values()
    names = [x.name for x in parameters if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)]

    def numbered_config(self: keras.Model) -> dict[str, Any]:
        return {**get_config(self), "format": FORMAT}

    def config_with_arguments(self: Any) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in names}
        for name in config.keys() & {"activation", "hidden_activation"}:
            config[name] = keras.activations.serialize(config[name])
        return {**config, **get_config(self)}

    def from_numbered_config(own: type, config: dict[str, Any], **options: Any) -> Any:
        config = dict(config)
        refuse_newer(config.pop("format", 1), FORMAT, f"The saved {own.__name__}")
        return from_config(own, config, **options)

    if issubclass(cls, keras.Model):
        saved.get_config = numbered_config
    elif _is_ours(saved.__init__) and not _is_ours(get_config):
        saved.get_config = config_with_arguments
    saved.from_config = classmethod(from_numbered_config)
    return keras.saving.register_keras_serializable(package="keras_landmarks")(cls)


def _is_ours(method: Any) -> bool:
    return method.__module__.startswith("keras_landmarks")


class Float32Layer(keras.layers.Layer):
    """A layer that computes in float32 under any dtype policy, as coordinates must."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
