"""Makes a Keras model's first real call as fast as the rest.

Calling it once is not enough: Keras traces `predict` anew for a second size, and `model(x)` runs op
by op. So both go through one graph with free sizes, which is traced and run here.
"""

import gc
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from keras_landmarks._export.runtimes import KerasRuntime
from keras_landmarks._export.saved_model.warm_up_requests import blank_at_working_size
from keras_landmarks._export.verify.probes import REFUSALS, probes
from keras_landmarks._runtimes.signature import call_by_name, with_export_names
from keras_landmarks._tasks.task import Arrays

KERAS_BATCH = 32


def warm_up(model: keras.Model) -> None:
    runtime = _EagerRuntime(model)
    functional = getattr(model, "_functional", None) or model
    _call_through_one_graph(model, functional)
    _predict_through_call(model)
    for probe in probes(runtime):
        inputs = {key: np.asarray(probe[key], dtype) for key, (_, dtype) in runtime.inputs.items()}
        if not isinstance(structure := functional._inputs_struct, dict):
            inputs = keras.tree.pack_sequence_as(structure, list(inputs.values()))
        # A user's model may reject every generated size. Its graph is optimised by then.
        with suppress(*REFUSALS):
            model.predict(inputs, verbose=0)
            if blank := blank_at_working_size(runtime, probe):
                runtime(blank)
            break
    # Tracing leaves so much garbage that a full collection would fall on an early call.
    gc.collect()


def _call_through_one_graph(model: keras.Model, functional: keras.Model) -> None:
    layer_by_layer = type(model).call.__get__(model)
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in functional.inputs]

    @tf.function(input_signature=specs, autograph=False)
    def graph(*flat: tf.Tensor) -> Any:
        inputs = keras.tree.pack_sequence_as(functional._inputs_struct, flat)
        return model(inputs, training=False)

    def call(inputs: Any, *args: Any, **options: Any) -> Any:
        plain = not args and all(x is None or x is False for x in keras.tree.flatten(options))
        # Training, gradients, exports and enclosing graphs see the model as it was.
        if plain and tf.executing_eagerly() and not could_possibly_record():
            flat = functional._standardize_inputs(inputs)
            if all(map(tf.TensorSpec.is_compatible_with, specs, flat)):
                return graph(*flat)
        return layer_by_layer(inputs, *args, **options)

    model.call = call


def _predict_through_call(model: keras.Model) -> None:
    batch_by_batch = type(model).predict.__get__(model)

    def predict(
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        # Keras builds a tf.data pipeline for each call: 60 ms, and at random 80 more to stop it.
        is_one_batch = all(
            isinstance(array, np.ndarray | tf.Tensor) and len(array) <= (batch_size or KERAS_BATCH)
            for array in keras.tree.flatten(x)
        )
        if is_one_batch and steps is None and not callbacks:
            return model.predict_on_batch(x)
        return batch_by_batch(x, batch_size, verbose, steps, callbacks)

    model.predict = predict
    # Made for eager running, Keras's function only hands each batch to `call`.
    run_eagerly, model.run_eagerly = model.run_eagerly, True
    model.make_predict_function(force=True)
    model.run_eagerly = run_eagerly


class _EagerRuntime(KerasRuntime):
    """Traces no graph of its own."""

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        return with_export_names(self._model, call_by_name(self._model, inputs))
