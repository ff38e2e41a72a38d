"""A Keras model as a `Predictor`, and the names and metadata that its exports get."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._environment import require_tensorflow
from keras_landmarks._input_range import INPUT_RANGE, parse_range
from keras_landmarks._internals import all_layers, input_structure, output_structure, producer_of
from keras_landmarks._runtimes.input_units import evident_units
from keras_landmarks._runtimes.metadata import Described, lacks_units
from keras_landmarks._runtimes.predictor import LONE_OUTPUT, MOST_VARIANTS, Arrays, Predictor
from keras_landmarks.layers._nms_base import BaseNMS
from keras_landmarks.layers.letterbox import Letterbox

# Keras's own settings file may name another backend, which only shows once Keras is imported.
require_tensorflow("Each command and export")

#: What Keras, TensorFlow and LiteRT raise for an input that a model cannot take.
REFUSALS = (ValueError, RuntimeError, tf.errors.OpError)
Specs = Mapping[str, tf.TensorSpec]


class KerasRuntime(Predictor):
    """Traces the model once. Later changes to its weights still take effect."""

    is_thread_safe = True

    def __init__(self, model: keras.Model, specs: Specs | None = None) -> None:
        specs = specs or input_specs(model)
        self.inputs, self.outputs = described(specs), declared_outputs(model)
        self.metadata = metadata_of(model)
        self._function = tf.function(
            lambda inputs: call_named(model, inputs), input_signature=[specs], autograph=False
        )
        self._traced: Any = None
        self._model = model
        self._variant = functools.lru_cache(MOST_VARIANTS)(
            lambda changes: KerasRuntime(model.with_options(**json.loads(changes)))
        )

    def with_options(self, **changes: Any) -> Predictor | None:
        """A variant keeps the weights that the model had when it was first asked for."""
        if not hasattr(self._model, "with_options"):
            return None
        return self._variant(json.dumps(changes, sort_keys=True, default=lambda x: x.tolist()))

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        # If the tf.function were called directly, several models would set off a retracing warning.
        self._traced = self._traced or self._function.get_concrete_function()
        return self._traced({name: tf.constant(value) for name, value in inputs.items()})


def input_specs(model: keras.Model) -> dict[str, tf.TensorSpec]:
    """A single input with an automatic Keras name is renamed to "images"."""
    inputs = input_structure(model)
    if not isinstance(inputs, dict):
        flat = keras.tree.flatten(inputs)
        unnamed = len(flat) == 1 and flat[0].name.startswith(("input_layer", "keras_tensor"))
        inputs = {"images": flat[0]} if unnamed else {tensor.name: tensor for tensor in flat}
    return {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in inputs.items()}


def declared_outputs(model: keras.Model) -> Described:
    return described(with_export_names(model, name_outputs(output_structure(model))))


def call_named(model: keras.Model, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    return with_export_names(model, call_by_name(model, inputs))


def with_export_names(model: keras.Model, outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Names outputs after their layers, if the user named those and returns no dictionary."""
    structure = output_structure(model)
    declared = name_outputs(structure)
    layers = [producer_of(tensor) for tensor in declared.values()]
    keeps_keys = isinstance(structure, Mapping) or _is_dense(model)
    named = {}
    for key, layer in zip(declared, layers, strict=True):
        renames = not keeps_keys and _is_named(layer) and layers.count(layer) == 1
        named[layer.name if renames and layer.name not in declared else key] = outputs[key]
    return named


def _is_named(layer: keras.Operation) -> bool:
    """Whether the user chose the name. Keras makes "conv2d_3" from the class Conv2D."""
    automatic = "_?".join(re.sub(r"[\W_]", "", type(layer).__name__.lower()))
    return not (re.fullmatch(rf"_?{automatic}(_\d+)?", layer.name) or _is_dense(layer))


def _is_dense(model: keras.Operation) -> bool:
    """Whether it was made from a patch classifier, whose model and layer names it inherits."""
    return "patch_size" in getattr(model, "metadata", {})


def call_by_name(model: keras.Model, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    structure = input_structure(model)
    if isinstance(structure, dict):
        return name_outputs(model(dict(inputs), training=False))
    ordered = [inputs[name] for name in input_specs(model)]
    return name_outputs(model(keras.tree.pack_sequence_as(structure, ordered), training=False))


def name_outputs(outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return {
            "_".join(map(str, (key, *path))): tensor
            for key, value in outputs.items()
            for path, tensor in keras.tree.flatten_with_path(value)
        }
    flat = keras.tree.flatten(outputs)
    if len(flat) == 1:
        return {LONE_OUTPUT: flat[0]}
    return {f"output_{index}": tensor for index, tensor in enumerate(flat)}


def metadata_of(model: keras.Model) -> Any:
    """Returns the model's `Metadata`, plus the range, canvas and threshold that its layers show."""
    metadata = dict(getattr(model, "metadata", {}))
    if letterbox := _lone_layer(model, Letterbox):
        metadata["image_size"] = list(letterbox.size)
    if nms := _lone_layer(model, BaseNMS):
        metadata["score_threshold"] = nms.score_threshold
    if metadata.get(INPUT_RANGE) is not None:
        metadata[INPUT_RANGE] = parse_range(metadata[INPUT_RANGE])
    is_unknown = lacks_units(metadata, described(input_specs(model)))
    return metadata | (evident_units(model) if is_unknown else {})


def _lone_layer(model: keras.Model, kind: type) -> Any:
    """Returns the only layer of this kind at any depth, or None if there is not exactly one."""
    found = [layer for layer in all_layers(model) if isinstance(layer, kind)]
    return found[0] if len(found) == 1 else None


def described(tensors: Mapping[str, Any]) -> Described:
    return {
        name: (tuple(x.shape), np.dtype(tf.as_dtype(x.dtype).as_numpy_dtype))
        for name, x in tensors.items()
    }
