"""A Keras model as a function from named tensors to named tensors."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.utils.naming import to_snake_case

from keras_landmarks._errors import InputError
from keras_landmarks._export.output_bounds import gives_probabilities
from keras_landmarks._export.rewrites import FOR_EXPORT, rewritten
from keras_landmarks._runtimes.input_units import evident_units, float_image
from keras_landmarks.io.input_range import INPUT_RANGE, parse_range, states_units
from keras_landmarks.layers._nms_base import BaseNMS
from keras_landmarks.layers.letterbox import Letterbox

METADATA_FILE = "keras_landmarks.json"
SAVED_MODEL_METADATA = f"assets.extra/{METADATA_FILE}"
METADATA_FORMAT = 1
#: What the tasks call a model's only output. An export does so only where that is true.
LONE_OUTPUT = "probabilities"

Specs = Mapping[str, tf.TensorSpec]


def trace(model: keras.Model, specs: Specs | None = None) -> tf.types.experimental.ConcreteFunction:
    """What every export holds. It takes keyword arguments, and gives a dictionary."""

    @tf.function(autograph=False)
    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return call_as_exported(model, inputs)

    return serve.get_concrete_function(**(specs or input_specs(model)))


def call_as_exported(model: keras.Model, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    with rewritten(model, FOR_EXPORT):
        outputs = call_by_name(model, inputs)
    named = with_export_names(model, outputs)
    is_our_name = not isinstance(_functional(model)._outputs_struct, Mapping) and not any(
        layer.name == LONE_OUTPUT for layer in model.layers
    )
    if is_our_name and LONE_OUTPUT in named and not gives_probabilities(model, named[LONE_OUTPUT]):
        return {"output_0": named[LONE_OUTPUT]}
    return named


def input_specs(model: keras.Model) -> dict[str, tf.TensorSpec]:
    """A lone input that Keras named by itself is called "images"."""
    inputs = _input_structure(model)
    if not isinstance(inputs, dict):
        flat = keras.tree.flatten(inputs)
        unnamed = len(flat) == 1 and flat[0].name.startswith(("input_layer", "keras_tensor"))
        inputs = {"images": flat[0]} if unnamed else {tensor.name: tensor for tensor in flat}
    return {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in inputs.items()}


def fixed_specs(model: keras.Model, shape: Sequence[int] | None) -> dict[str, tf.TensorSpec]:
    """`shape` is the spatial sizes of the images, for a batch of one, or their whole shape.

    Without it, the model must fix the spatial sizes itself.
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


def declared_outputs(model: keras.Model) -> dict[str, keras.KerasTensor]:
    return with_export_names(model, name_outputs(_functional(model)._outputs_struct))


def with_export_names(model: keras.Model, outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Outputs that are in no dictionary take the names that the user gave their layers."""
    structure = _functional(model)._outputs_struct
    declared = name_outputs(structure)
    layers = [tensor._keras_history.operation for tensor in declared.values()]
    keeps_keys = isinstance(structure, Mapping) or _is_dense(model)
    named = {}
    for key, layer in zip(declared, layers, strict=True):
        renames = not keeps_keys and _is_named(layer) and layers.count(layer) == 1
        named[layer.name if renames and layer.name not in declared else key] = outputs[key]
    return named


def _is_named(layer: keras.Operation) -> bool:
    automatic = rf"{to_snake_case(type(layer).__name__)}(_\d+)?"
    return not (re.fullmatch(automatic, layer.name) or _is_dense(layer))


def _is_dense(model: keras.Operation) -> bool:
    """Its own name and those of its layers come from the patch classifier."""
    return "patch_size" in getattr(model, "metadata", {})


def call_by_name(model: keras.Model, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    structure = _input_structure(model)
    if isinstance(structure, dict):
        return name_outputs(model(dict(inputs), training=False))
    ordered = [inputs[name] for name in input_specs(model)]
    return name_outputs(model(keras.tree.pack_sequence_as(structure, ordered), training=False))


def name_outputs(outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return {
            "_".join(map(str, (key, *path))): tensor
            for key, value in outputs.items()
            for path, tensor in (
                keras.tree.flatten_with_path(value)
                if keras.tree.is_nested(value)
                else [((), value)]
            )
        }
    flat = keras.tree.flatten(outputs)
    if len(flat) == 1:
        return {LONE_OUTPUT: flat[0]}
    return {f"output_{index}": tensor for index, tensor in enumerate(flat)}


def metadata_of(model: keras.Model) -> dict[str, Any]:
    """The model's own, and what its layers show: the input's units, the canvas, the threshold."""
    metadata = dict(getattr(model, "metadata", {}))
    if letterbox := _lone_layer(model, Letterbox):
        metadata["image_size"] = list(letterbox.size)
    if nms := _lone_layer(model, BaseNMS):
        metadata["score_threshold"] = nms.score_threshold
    if metadata.get(INPUT_RANGE) is not None:
        metadata[INPUT_RANGE] = parse_range(metadata[INPUT_RANGE])
    return metadata | (evident_units(model) if lacks_units(metadata, input_specs(model)) else {})


def lacks_units(metadata: Mapping[str, Any], specs: Specs) -> bool:
    """Whether the model takes an image as floats, and nothing says which."""
    inputs = {name: (x.shape, x.dtype.as_numpy_dtype) for name, x in specs.items()}
    return float_image(inputs) is not None and not states_units(metadata)


def stored_metadata(metadata: Mapping[str, Any], specs: Specs) -> dict[str, Any]:
    """An unknown range is stored as null, which tells it from an export of the first release."""
    unknown = {INPUT_RANGE: None} if lacks_units(metadata, specs) else {}
    return {"format": METADATA_FORMAT, **metadata, **unknown}


def _lone_layer(model: keras.Model, kind: type) -> Any:
    """At any depth, or None if there are several."""
    found = [layer for layer in model._flatten_layers() if isinstance(layer, kind)]
    return found[0] if len(found) == 1 else None


def _input_structure(model: keras.Model) -> Any:
    # `model.input` loses a dictionary's keys and a list of one.
    return _functional(model)._inputs_struct


def _functional(model: keras.Model) -> keras.Model:
    functional = getattr(model, "_functional", None) or model
    if not hasattr(functional, "_inputs_struct"):
        raise InputError(
            f"The model {model.name!r} has no declared inputs. "
            "Wrap it: inputs = keras.Input(...); keras.Model(inputs, model(inputs))."
        )
    return functional
