"""Writes an ONNX file of standard ops, with free sizes and the model's metadata inside."""

import json
import logging
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import Any

import keras
import onnx
import onnxruntime
import tensorflow as tf
from tf2onnx.tfonnx import process_tf_graph

from keras_landmarks._errors import InputError
from keras_landmarks._export.onnx.embedded import STAND_IN, EmbeddedNetwork
from keras_landmarks._export.onnx.handlers import HANDLERS, repair
from keras_landmarks._export.split import Part
from keras_landmarks._export.tracing import call_as_exported
from keras_landmarks._internals import all_layers
from keras_landmarks._progress import stage
from keras_landmarks._runtimes import keras_model
from keras_landmarks._runtimes.freezing import freeze
from keras_landmarks._runtimes.frozen_graph import input_node, output_node
from keras_landmarks._runtimes.keras_model import Specs
from keras_landmarks._runtimes.metadata import ONNX_METADATA_KEY, stored_metadata
from keras_landmarks._runtimes.onnx import INPUT_ENDING, OnnxRuntime, session_options

PRODUCER = "keras-landmarks"
OPSET = 18
#: The version of the file format that came with that opset. Older runtimes refuse newer ones.
IR_VERSION = 8


def write_onnx(
    model: keras.Model,
    path: Path,
    specs: Specs | None = None,
    *,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    specs = specs or keras_model.input_specs(model)
    metadata = keras_model.metadata_of(model) if metadata is None else metadata
    declared = [shape for shape, _ in keras_model.declared_outputs(model).values()]
    converted = _convert(model, Part(partial(call_as_exported, model), specs), declared)
    converted.producer_name, converted.producer_version = PRODUCER, version(PRODUCER)
    text = json.dumps(stored_metadata(metadata, keras_model.described(specs)), allow_nan=False)
    onnx.helper.set_model_props(converted, {ONNX_METADATA_KEY: text})
    path.write_bytes(converted.SerializeToString())


def opened_part(model: keras.Model, part: Part, folder: Path) -> OnnxRuntime:
    (path := folder / "part.onnx").write_bytes(_convert(model, part, []).SerializeToString())
    return OnnxRuntime(path)


def _convert(model: keras.Model, part: Part, declared: list[tuple]) -> onnx.ModelProto:
    """`declared` are the shapes of the outputs, as far as Keras knows them."""
    specs = part.specs
    embedded = [layer for layer in all_layers(model) if isinstance(layer, EmbeddedNetwork)]
    kept: dict[str, Any] = {STAND_IN: (lambda *_: None, [])} if embedded else {}
    with stage("Tracing the model"):
        graph, outputs = freeze(model, part.call, specs, keep_checks=False)
    inputs = {name + INPUT_ENDING * (name in outputs): spec for name, spec in specs.items()}
    takes = {f"{input_node(index)}:0": name for index, name in enumerate(inputs)}
    gives = {f"{output_node(index)}:0": name for index, name in enumerate(outputs)}
    with stage("Translating it to ONNX"), tf.Graph().as_default() as imported, _one_message():
        tf.import_graph_def(graph, name="")
        converted = process_tf_graph(
            imported,
            opset=OPSET,
            custom_op_handlers=HANDLERS | kept,
            input_names=list(takes),
            output_names=list(gives),
            tensors_to_rename=takes | gives,
        ).make_model(model.name)
    converted.ir_version = IR_VERSION
    repair(converted.graph)
    with stage("Simplifying the graph"), _one_message():
        for layer in embedded:
            layer.put_into(converted)
        converted = _simplified(converted)
    for value, spec in zip(converted.graph.input, inputs.values(), strict=True):
        _declare(value, spec.shape)
    for value, spec, shape in zip_longest(converted.graph.output, outputs.values(), declared):
        _declare(value, spec.shape.merge_with(shape))
    return converted


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime's basic level gives standard ops, and is far faster than tf2onnx's optimiser."""
    with tempfile.TemporaryDirectory() as folder:
        options = session_options(onnxruntime)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(file := Path(folder) / "model.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        simplified = onnx.load(file)
    # It lists every domain that it knows, and other runtimes would refuse those.
    own = [opset for opset in model.opset_import if opset.domain != "ai.onnx.ml"]
    del simplified.opset_import[:]
    simplified.opset_import.extend(own)
    return simplified


def _declare(value: onnx.ValueInfoProto, shape: tf.TensorShape) -> None:
    """Names the free sizes. Two sizes of one name would have to be equal."""
    sizes = [
        f"{value.name}_{axis or 'batch'}" if size is None else size
        for axis, size in enumerate(shape)
    ]
    value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))


@contextmanager
def _one_message() -> Iterator[None]:
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    except Exception as error:  # Both libraries raise exceptions of many classes.
        missing = re.search(r"No Op registered for (\w+)|op \[.*: (\w+)\] is not supp", str(error))
        cause = f"it has no op for {missing[1] or missing[2]}" if missing else str(error)[:500]
        raise InputError(f"The model cannot be written as ONNX: {cause}.") from error
    finally:
        logger.setLevel(level)
