"""Writes a TFLite file that uses only builtin ops, with the model's metadata inside."""

import json
import re
import zipfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.tflite.flatbuffer import Flatbuffer
from keras_landmarks._export.tflite.folding import fold_into_convolutions
from keras_landmarks._export.tflite.quantization import to_float16, to_int8
from keras_landmarks._export.tflite.split import Part, split
from keras_landmarks._export.tracing import call_as_exported
from keras_landmarks._export.verify.compare import beyond_tolerance, differences
from keras_landmarks._internals import all_layers
from keras_landmarks._runtimes.keras_model import Specs, described, input_specs, metadata_of
from keras_landmarks._runtimes.metadata import METADATA_FILE, decoder_path, stored_metadata
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._runtimes.tflite import DECODER_KEY, TFLiteFile, checksum

NARROW_POLICIES = ("mixed_float16", "mixed_bfloat16", "float16", "bfloat16")


def write_tflite(
    model: keras.Model,
    path: Path,
    specs: Specs | None = None,
    *,
    quantize: str | None = None,
    samples: Iterable[Arrays] = (),
    static: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """With `static`, `path` holds only the network, and a decoder goes to `decoder_path`."""
    specs = specs or input_specs(model)
    metadata = stored_metadata(
        metadata_of(model) if metadata is None else metadata, described(specs)
    )
    network, decoder = Part(partial(call_as_exported, model), specs), None
    if static:
        network, decoder = split(model, specs)
    file = convert(network)
    if static:
        _require_static(file)
    if decoder:
        write_file(decoder_path(path), convert(_fitted(decoder, file)).pack(), metadata)
        metadata[DECODER_KEY] = checksum(decoder_path(path))
    content = file.pack()
    if quantize == "int8":
        content = to_int8(content, ({name: x[name] for name in network.specs} for x in samples))
    elif quantize == "float16":
        content = to_float16(content)
    write_file(path, content, metadata)


def convert(part: Part) -> Flatbuffer:
    """Converts directly, because going through a SavedModel would reorder inputs and outputs."""
    outputs: list[str] = []

    @tf.function(autograph=False)
    def in_order(*inputs: tf.Tensor) -> list[tf.Tensor]:
        named = part.call(dict(zip(part.specs, inputs, strict=True)))
        outputs[:] = named
        return list(named.values())

    unnamed = [tf.TensorSpec(spec.shape, spec.dtype) for spec in part.specs.values()]
    converter = tf.lite.TFLiteConverter([in_order.get_concrete_function(*unnamed)])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        content = converter.convert()
    except Exception as error:  # The converter's own exception class is private.
        operations = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op", str(error)))))
        cause = f"TFLite has no builtin op for {operations}" if operations else str(error)[:500]
        raise InputError(f"The model cannot be written as TFLite: {cause}.") from error
    file = Flatbuffer(content)
    for graph in file.graphs:
        fold_into_convolutions(graph)
    file.name_tensors(
        dict(zip(part.specs, file.main.subgraph.inputs, strict=True)),
        dict(zip(outputs, file.main.subgraph.outputs, strict=True)),
    )
    return file


def write_file(path: Path, content: bytes, metadata: dict[str, Any]) -> None:
    path.write_bytes(content)
    # A zip archive after the flatbuffer is TFLite's own way to carry associated files.
    with zipfile.ZipFile(path, "a") as archive:
        text = json.dumps(metadata, indent=2, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(METADATA_FILE), text)


def _require_static(file: Flatbuffer) -> None:
    main = file.main
    dynamic = [op for op in main.ops if any(-1 in main.shape(tensor) for tensor in op.outputs)]
    if dynamic or file.graphs[1:]:
        cause = "runs in a loop or a branch" if file.graphs[1:] else f"has {main.kind(dynamic[0])}"
        raise InputError(
            f"The model has no static form: its network {cause}, whose sizes depend on the data. "
            "Export it without --static."
        )


def _fitted(decoder: Part, network: Flatbuffer) -> Part:
    """Fixes the decoder's input sizes that TensorFlow left open and the converter worked out."""
    main = network.main
    shapes = {main.tensors[x].name: main.shape(x) for x in main.subgraph.outputs}
    specs = {
        name: tf.TensorSpec(shapes.get(name, spec.shape), spec.dtype)
        for name, spec in decoder.specs.items()
    }
    return Part(decoder.call, specs)


def check_network(
    model: keras.Model, specs: Specs, reference: Predictor, inputs: Arrays, folder: Path
) -> float:
    """Compares the values before decoding, for a model whose decoded outputs are all padding."""
    network, decoder = split(model, specs)
    if decoder is None or not network.specs:
        return 0.0
    path = folder / "undecoded.tflite"
    path.write_bytes(convert(network).pack())
    tensors = {
        name: tf.constant(np.asarray(inputs[name], spec.dtype.as_numpy_dtype))
        for name, spec in network.specs.items()
    }
    expected = {name: np.asarray(x) for name, x in network.call(tensors).items()}
    found = differences(TFLiteFile(path).run(inputs), expected)
    if off := beyond_tolerance(reference, found, expected):
        raise InputError(f"Before decoding, its values differ from Keras's by {off}.")
    return max(found.values())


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
            f"TFLite computes in float32, and the model {model.name!r} cannot be copied from its "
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
