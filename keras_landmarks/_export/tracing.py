"""The function that every export holds, and the input shapes that it is traced with."""

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.output_bounds import gives_probabilities
from keras_landmarks._export.rewrites import FOR_EXPORT, rewritten
from keras_landmarks._internals import output_structure
from keras_landmarks._runtimes.predictor import LONE_OUTPUT
from keras_landmarks._runtimes.signature import Specs, call_by_name, input_specs, with_export_names


def trace(model: keras.Model, specs: Specs | None = None) -> tf.types.experimental.ConcreteFunction:
    """The result takes each input as a keyword argument, and returns a dictionary."""

    @tf.function(autograph=False)
    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return call_as_exported(model, inputs)

    return serve.get_concrete_function(**(specs or input_specs(model)))


def call_as_exported(model: keras.Model, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    named = with_export_names(model, call_by_name(rewritten(model, FOR_EXPORT), inputs))
    is_our_name = not isinstance(output_structure(model), Mapping) and not any(
        layer.name == LONE_OUTPUT for layer in model.layers
    )
    if is_our_name and LONE_OUTPUT in named and not gives_probabilities(model, named[LONE_OUTPUT]):
        return {"output_0": named[LONE_OUTPUT]}
    return named


def fixed_specs(model: keras.Model, shape: Sequence[int] | None) -> dict[str, tf.TensorSpec]:
    """Fixes the input sizes. `shape` is the spatial sizes, for a batch of one, or the whole shape.

    If `shape` is None, the model must fix the spatial sizes itself.
    """
    specs = input_specs(model)
    rank = max(spec.shape.rank for spec in specs.values())
    images = [spec for spec in specs.values() if spec.shape.rank == rank]
    if shape is None:
        shape = [images[0].shape[0] or 1, *images[0].shape[1:]]
        if None in shape:
            raise InputError(
                f"The model takes {images[0].name} of shape {images[0].shape}, "
                "so --static needs --input-shape."
            )
    if len(shape) not in (rank - 2, rank):
        raise InputError(
            f"The model takes {images[0].name} of shape {images[0].shape}, so --input-shape needs "
            f"{rank - 2} spatial sizes, or all {rank}. Received: {tuple(shape)}"
        )
    whole = list(shape) if len(shape) == rank else [images[0].shape[0] or 1, *shape, None]
    fixed = {}
    for name, spec in specs.items():
        wanted = whole if spec.shape.rank == rank else [whole[0], *spec.shape[1:]]
        if not spec.shape.is_compatible_with(wanted):
            raise InputError(
                f"The model takes {name} of shape {spec.shape}. "
                f"Received --input-shape: {tuple(shape)}"
            )
        fixed[name] = tf.TensorSpec(spec.shape.merge_with(wanted), spec.dtype, name)
    return fixed
