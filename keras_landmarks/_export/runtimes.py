"""One way to call a model, whether it is a Keras model, a SavedModel or a TFLite file."""

import functools
import hashlib
import json
import os
import threading
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_landmarks._environment import silenced_stderr
from keras_landmarks._errors import InputError, refuse_newer
from keras_landmarks._runtimes.graph_check import refuse_side_effects
from keras_landmarks._runtimes.input_units import float_image
from keras_landmarks._runtimes.signature import (
    LONE_OUTPUT,
    METADATA_FILE,
    METADATA_FORMAT,
    SAVED_MODEL_METADATA,
    Specs,
    call_by_name,
    declared_outputs,
    input_specs,
    metadata_of,
    with_export_names,
)
from keras_landmarks._runtimes.tensorflow_files import for_tensorflow
from keras_landmarks._tasks.task import Arrays
from keras_landmarks.io.input_range import INPUT_RANGE, states_units

#: In the metadata of a static network: the checksum of the decoder that was written with it.
DECODER_KEY = "decoder_sha256"

#: Each holds a copy of the weights, and a traced graph.
MOST_VARIANTS = 4

_FIRST_INTERPRETER = threading.Lock()

#: Name -> (shape with None for a free size, dtype).
Described = dict[str, tuple[tuple[int | None, ...], np.dtype]]


class Runtime:
    """Checks and casts the inputs; a subclass runs them."""

    metadata: dict[str, Any]
    inputs: Described
    outputs: Described
    #: An export of the first release that takes 2D images as floats, and does not say which.
    predates_input_range = False

    @property
    def output_names(self) -> list[str]:
        """As the tasks know them: a lone output is "probabilities", whatever its own name."""
        return list(self.outputs) if len(self.outputs) > 1 else [LONE_OUTPUT]

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """`run`, with the outputs under `output_names`."""
        return dict(zip(self.output_names, self.run(inputs).values(), strict=True))

    def run(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        arrays = {}
        for name, (shape, dtype) in self.inputs.items():
            if name not in inputs:
                raise InputError(f"The model needs an input {name!r}. Received: {list(inputs)}")
            arrays[name] = np.asarray(inputs[name], dtype)
            if not tf.TensorShape(shape).is_compatible_with(arrays[name].shape):
                raise InputError(
                    f"The model takes {name} of shape {shape}. Received: {arrays[name].shape}"
                    + (". It was made for that one size." if all(shape) else "")
                )
        outputs = self._run(arrays)
        return {name: np.asarray(outputs[name]) for name in self.outputs}

    def with_options(self, **changes: Any) -> "Runtime | None":
        """The same model with other settings, or None if they are fixed, as in an export."""
        return None

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        raise NotImplementedError

    def _read_metadata(self, file: Path | zipfile.Path, export: Path) -> None:
        """Once the inputs are known."""
        if not file.exists():
            return
        self.metadata = metadata = json.loads(file.read_bytes())
        refuse_newer(metadata.pop("format", None), METADATA_FORMAT, export)
        if INPUT_RANGE not in metadata and not states_units(metadata):
            name = float_image(self.inputs)
            self.predates_input_range = name is not None and len(self.inputs[name][0]) == 4
        elif metadata.get(INPUT_RANGE) is None:
            metadata.pop(INPUT_RANGE, None)


class KerasRuntime(Runtime):
    """Traces once, and follows the model's weights as they change."""

    def __init__(self, model: keras.Model, specs: Specs | None = None) -> None:
        specs = specs or input_specs(model)
        self.inputs, self.outputs = _described(specs), _described(declared_outputs(model))
        self.metadata = metadata_of(model)
        self._function = tf.function(
            lambda inputs: with_export_names(model, call_by_name(model, inputs)),
            input_signature=[specs],
            autograph=False,
        )
        self._traced: Any = None
        self._model = model
        self._variant = functools.lru_cache(MOST_VARIANTS)(
            lambda changes: KerasRuntime(model.with_options(**json.loads(changes)))
        )

    def with_options(self, **changes: Any) -> Runtime | None:
        """A variant keeps the weights that the model had when it was first asked for."""
        if not hasattr(self._model, "with_options"):
            return None
        return self._variant(json.dumps(changes, sort_keys=True, default=lambda x: x.tolist()))

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        # Called directly, several models would look to TensorFlow like one that keeps retracing.
        self._traced = self._traced or self._function.get_concrete_function()
        return self._traced({name: tf.constant(value) for name, value in inputs.items()})


class SavedModelRuntime(Runtime):
    def __init__(self, path: Path) -> None:
        self.metadata = {}
        self._loaded = load_saved_model(path)
        self.signatures = self._loaded.signatures
        self._signature = self.signatures["serving_default"]
        self.inputs = _described(self._signature.structured_input_signature[1])
        self.outputs = _described(self._signature.structured_outputs)
        self._read_metadata(path / SAVED_MODEL_METADATA, path)

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        return self._signature(**{name: tf.constant(value) for name, value in inputs.items()})


class TFLiteFile(Runtime):
    """One file. Its inputs and outputs are in the order of the interpreter's indices."""

    def __init__(self, path: Path) -> None:
        self.metadata = {}
        # LiteRT cannot open a file whose name is not UTF-8.
        interpreter = open_interpreter(model_content=path.read_bytes())
        self._runner = runner = interpreter.get_signature_runner()
        self.inputs = _in_order(runner.get_input_details(), interpreter.get_input_details())
        self.outputs = _in_order(runner.get_output_details(), interpreter.get_output_details())
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                self._read_metadata(zipfile.Path(archive, METADATA_FILE), path)

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        return self._runner(**inputs)


class TFLiteRuntime(Runtime):
    """A file, and after it the decoder that was written beside it, if there is one."""

    def __init__(self, path: Path) -> None:
        network = TFLiteFile(path)
        self.files = {path.name: network}
        self.metadata, self.inputs, self.outputs = network.metadata, network.inputs, network.outputs
        self.predates_input_range = network.predates_input_range
        if expected := self.metadata.pop(DECODER_KEY, None):
            beside = decoder_path(path)
            if not beside.is_file() or checksum(beside) != expected:
                cause = "belongs to another export" if beside.exists() else "is missing"
                raise InputError(f"{path} is a network whose decoder, {beside}, {cause}.")
            self.files[beside.name] = decoder = TFLiteFile(beside)
            self.inputs = network.inputs | _without(decoder.inputs, network.outputs)
            self.outputs = decoder.outputs | _without(network.outputs, decoder.inputs)

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        for file in self.files.values():
            inputs = inputs | file.run(inputs)
        return inputs


def load_saved_model(path: Path) -> Any:
    """`tf.saved_model.load`, for a graph that only computes, in a folder of any name."""
    refuse_side_effects(path)
    with for_tensorflow(path) as folder:
        return tf.saved_model.load(folder)


def decoder_path(network: Path) -> Path:
    return network.with_suffix(".decoder.tflite")


def checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def open_interpreter(**source: Any) -> Interpreter:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    interpreter = Interpreter(**source, num_threads=cores)
    if not _FIRST_INTERPRETER.acquire(blocking=False):
        return interpreter
    # LiteRT announces XNNPACK on stderr, once a process, and has no setting against that.
    # Not every network takes the sizes that a file starts with.
    with silenced_stderr(), suppress(RuntimeError):
        interpreter.allocate_tensors()
    return Interpreter(**source, num_threads=cores)


def _described(tensors: Mapping[str, Any]) -> Described:
    return {
        name: (tuple(x.shape), np.dtype(tf.as_dtype(x.dtype).as_numpy_dtype))
        for name, x in tensors.items()
    }


def _in_order(named: Mapping[str, dict], indexed: list[dict]) -> Described:
    order = [detail["index"] for detail in indexed]
    return {
        name: (
            tuple(None if size < 0 else int(size) for size in detail["shape_signature"]),
            np.dtype(detail["dtype"]),
        )
        for name, detail in sorted(named.items(), key=lambda item: order.index(item[1]["index"]))
    }


def _without(tensors: Described, others: Described) -> Described:
    return {name: described for name, described in tensors.items() if name not in others}


RUNTIMES = {"saved_model": SavedModelRuntime, "tflite": TFLiteRuntime}
