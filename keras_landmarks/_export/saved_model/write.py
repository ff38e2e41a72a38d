"""Writes a SavedModel with the model's metadata inside."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.saved_model.bytes_signature import BYTES_SIGNATURE, bytes_signature
from keras_landmarks._export.tracing import trace
from keras_landmarks._files import write_json
from keras_landmarks._input_range import HOW_TO_STATE
from keras_landmarks._progress import note
from keras_landmarks._runtimes.graph_check import side_effects
from keras_landmarks._runtimes.keras_model import (
    KerasRuntime,
    Specs,
    described,
    input_specs,
    metadata_of,
)
from keras_landmarks._runtimes.metadata import SAVED_MODEL_METADATA, lacks_units, stored_metadata
from keras_landmarks._runtimes.saved_model import for_tensorflow
from keras_landmarks._tasks.registry import task_for_model

DEFAULT_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


def write_saved_model(
    model: keras.Model,
    path: Path,
    specs: Specs | None = None,
    *,
    for_serving: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """`for_serving` gives an image model its second signature, which TFLite cannot convert."""
    specs = specs or input_specs(model)
    metadata = metadata_of(model) if metadata is None else metadata
    module = tf.Module()
    module.serve = trace(model, specs)
    module.weights = list(module.serve.variables)
    signatures = {DEFAULT_SIGNATURE: module.serve}
    if for_serving and lacks_units(metadata, described(specs)):
        note(f"The model takes floats, and needs a range to take image files too. {HOW_TO_STATE}")
    elif for_serving:
        task = task_for_model(runtime := KerasRuntime(model, specs))
        letterboxes = bool(task and task.for_model(runtime).letterboxes)
        if from_bytes := bytes_signature(module.serve, metadata, letterboxes=letterboxes):
            signatures[BYTES_SIGNATURE] = from_bytes
    path.mkdir(parents=True, exist_ok=True)
    with for_tensorflow(path) as folder:
        tf.saved_model.save(module, folder, signatures=signatures)
    if found := side_effects(path):
        raise InputError(f"The model does more than compute ({found}), so it would not be loaded.")
    write_json(path / SAVED_MODEL_METADATA, stored_metadata(metadata, described(specs)))
