"""The `Predictor` for a TFLite file, together with its decoder if it has one."""

import hashlib
import threading
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_landmarks._environment import silenced_stderr, usable_cores
from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.metadata import HANDED, METADATA_FILE, Described, decoder_path
from keras_landmarks._runtimes.predictor import Arrays, Predictor

#: Under this metadata key, a static network stores the checksum of the decoder written with it.
DECODER_KEY = "decoder_sha256"
_FIRST_INTERPRETER = threading.Lock()


class TFLiteFile(Predictor):
    """Runs one file. Its inputs and outputs are in the order of the interpreter's indices."""

    def __init__(self, path: Path) -> None:
        # LiteRT cannot open a file whose name is not UTF-8.
        interpreter = open_interpreter(path.read_bytes())
        self._runner = runner = interpreter.get_signature_runner()
        self.inputs = _in_order(runner.get_input_details(), interpreter.get_input_details())
        self.outputs = _in_order(runner.get_output_details(), interpreter.get_output_details())
        archive = zipfile.Path(path, METADATA_FILE) if zipfile.is_zipfile(path) else None
        self._read_metadata(archive, path)

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        return self._runner(**inputs)


class TFLiteRuntime(Predictor):
    """Runs a file, and then the decoder that was written beside it, if there is one."""

    def __init__(self, path: Path) -> None:
        network = TFLiteFile(path)
        self.files = files = {path.name: network}
        self.metadata, self.inputs, self.outputs = network.metadata, network.inputs, network.outputs
        self.predates_input_range = network.predates_input_range
        if expected := self.metadata.pop(DECODER_KEY, None):
            beside = decoder_path(path)
            if not beside.is_file() or checksum(beside) != expected:
                cause = "belongs to another export" if beside.exists() else "is missing"
                raise InputError(f"{path} is a network whose decoder, {beside}, {cause}.")
            files[beside.name] = decoder = TFLiteFile(beside)
            self.inputs = network.inputs | _without(decoder.inputs, network.outputs)
            # The decoder may also read one of the model's own outputs.
            handed = {name: x for name, x in decoder.inputs.items() if name.startswith(HANDED)}
            self.outputs = decoder.outputs | _without(network.outputs, handed)

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        for file in self.files.values():
            inputs = inputs | file.run(inputs)
        return inputs


def checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def open_interpreter(content: bytes) -> Interpreter:
    cores = usable_cores()
    interpreter = Interpreter(model_content=content, num_threads=cores)
    if not _FIRST_INTERPRETER.acquire(blocking=False):
        return interpreter
    # LiteRT announces XNNPACK on stderr once in each process, and no setting turns that off.
    # Allocating may fail, because not every network accepts the file's initial input sizes.
    with silenced_stderr(), suppress(RuntimeError):
        interpreter.allocate_tensors()
    return Interpreter(model_content=content, num_threads=cores)


def shape_and_dtype(detail: dict) -> tuple[tuple[int | None, ...], np.dtype]:
    shape = tuple(None if size < 0 else int(size) for size in detail["shape_signature"])
    return shape, np.dtype(detail["dtype"])


def _in_order(named: Mapping[str, dict], indexed: list[dict]) -> Described:
    order = [detail["index"] for detail in indexed]
    names = sorted(named, key=lambda name: order.index(named[name]["index"]))
    return {name: shape_and_dtype(named[name]) for name in names}


def _without(tensors: Described, others: Described) -> Described:
    return {name: described for name, described in tensors.items() if name not in others}
