"""The `Predictor` for a SavedModel."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.graph_check import side_effects
from keras_landmarks._runtimes.metadata import SAVED_MODEL_METADATA
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._runtimes.signature import described
from keras_landmarks._runtimes.tensorflow_files import for_tensorflow


class SavedModelRuntime(Predictor):
    def __init__(self, path: Path) -> None:
        self._loaded = load_saved_model(path)
        self.signatures = self._loaded.signatures
        self._signature = self.signatures["serving_default"]
        self.inputs = described(self._signature.structured_input_signature[1])
        self.outputs = described(self._signature.structured_outputs)
        self._read_metadata(path / SAVED_MODEL_METADATA, path)

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        return self._signature(**{name: tf.constant(value) for name, value in inputs.items()})


def load_saved_model(path: Path) -> Any:
    """Like `tf.saved_model.load`, but refuses side effects and takes a folder of any name."""
    if found := side_effects(path):
        raise InputError(f"{path} was not loaded: its graph does more than compute ({found}).")
    with for_tensorflow(path) as folder:
        return tf.saved_model.load(folder)
