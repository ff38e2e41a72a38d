"""The `Predictor` for a Keras model."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._runtimes.signature import (
    Specs,
    call_by_name,
    declared_outputs,
    described,
    input_specs,
    metadata_of,
    with_export_names,
)

#: What Keras, TensorFlow and LiteRT raise for an input that a model cannot take.
REFUSALS = (ValueError, RuntimeError, tf.errors.OpError)
#: At most this many results of `with_options` are cached. Each has its own weights and graph.
MOST_VARIANTS = 4


class KerasRuntime(Predictor):
    """Traces the model once. Later changes to its weights still take effect."""

    def __init__(self, model: keras.Model, specs: Specs | None = None) -> None:
        specs = specs or input_specs(model)
        self.inputs, self.outputs = described(specs), described(declared_outputs(model))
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

    def with_options(self, **changes: Any) -> Predictor | None:
        """A variant keeps the weights that the model had when it was first asked for."""
        if not hasattr(self._model, "with_options"):
            return None
        return self._variant(json.dumps(changes, sort_keys=True, default=lambda x: x.tolist()))

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        # If the tf.function were called directly, several models would set off a retracing warning.
        self._traced = self._traced or self._function.get_concrete_function()
        return self._traced({name: tf.constant(value) for name, value in inputs.items()})
