"""The `Predictor` for an ONNX file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._environment import usable_cores
from keras_landmarks._extras import import_extra
from keras_landmarks._runtimes.metadata import ONNX_METADATA_KEY, Described
from keras_landmarks._runtimes.predictor import Arrays, Predictor

#: ONNX has one space of names, so an input that is named like an output gets this ending.
INPUT_ENDING = "_input"
DTYPES = {"float": "float32", "double": "float64"}
ONLY_FATAL = 4


class OnnxRuntime(Predictor):
    is_thread_safe = True
    signatures = ()

    def __init__(self, path: Path) -> None:
        runtime = import_extra("onnxruntime", "onnx", f"{path} is an ONNX file")
        # ONNX Runtime cannot open a file whose name is not UTF-8.
        self._session = runtime.InferenceSession(
            path.read_bytes(), session_options(runtime), ["CPUExecutionProvider"]
        )
        self.outputs = _described(self._session.get_outputs())
        declared = _described(self._session.get_inputs())
        self._file_names = {self._own_name(name): name for name in declared}
        self.inputs = {name: declared[own] for name, own in self._file_names.items()}
        #: All the file's metadata, including that of other programs.
        self.properties = self._session.get_modelmeta().custom_metadata_map
        ours = self.properties.get(ONNX_METADATA_KEY)
        self._take_metadata(json.loads(ours) if ours else None, path)

    def _own_name(self, name: str) -> str:
        return own if (own := name.removesuffix(INPUT_ENDING)) in self.outputs else name

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        fed = {self._file_names[name]: np.ascontiguousarray(x) for name, x in inputs.items()}
        try:
            return dict(zip(self.outputs, self._session.run(None, fed), strict=True))
        except Exception as error:  # Its own exceptions have no common base class.
            raise RuntimeError(str(error)) from error


def session_options(runtime: Any) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level = ONLY_FATAL
    options.intra_op_num_threads = usable_cores()
    # Idle threads would spin on the cores that read files and draw pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _described(tensors: list[Any]) -> Described:
    kinds = [tensor.type.removeprefix("tensor(").removesuffix(")") for tensor in tensors]
    return {
        tensor.name: (
            tuple(size if isinstance(size, int) else None for size in tensor.shape),
            np.dtype(DTYPES.get(kind, kind)),
        )
        for tensor, kind in zip(tensors, kinds, strict=True)
    }
