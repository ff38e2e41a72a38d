"""Writes a TFLite file that uses only builtin ops, with the model's metadata inside."""

import json
import re
import zipfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.split import Part, split
from keras_landmarks._export.tflite.flatbuffer import Flatbuffer
from keras_landmarks._export.tflite.folding import fold_into_convolutions
from keras_landmarks._export.tflite.quantization import to_float16, to_int8
from keras_landmarks._export.tracing import call_as_exported
from keras_landmarks._runtimes.keras_model import Specs, described, input_specs, metadata_of
from keras_landmarks._runtimes.metadata import METADATA_FILE, decoder_path, stored_metadata
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._runtimes.tflite import DECODER_KEY, TFLiteFile, checksum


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


def opened_part(part: Part, folder: Path) -> TFLiteFile:
    (path := folder / "part.tflite").write_bytes(convert(part).pack())
    return TFLiteFile(path)
