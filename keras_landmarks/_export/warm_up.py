"""Makes a Keras model's first real call as fast as the rest.

Calling it once is not enough: Keras traces `predict` anew for a second size, and `model(x)` runs op
by op. So both go through one graph with free sizes, which is traced and run here.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from keras_landmarks._export.runtimes import KerasRuntime
from keras_landmarks._export.signature import call_by_name, input_specs
from keras_landmarks._tasks import task_for_outputs
from keras_landmarks._tasks.task import Arrays

FREE_SIZE = 64


def warm_up(model: keras.Model) -> None:
    runtime = _EagerRuntime(model)
    functional = getattr(model, "_functional", None) or model
    _call_through_one_graph(model, functional)
    task = task_for_outputs(runtime.output_names)
    probe = task.probe(runtime) if task else _zeros(runtime)
    runtime(probe)
    arrays = {name: np.asarray(probe[name], dtype) for name, (_, dtype) in runtime.inputs.items()}
    if not isinstance(structure := functional._inputs_struct, dict):
        arrays = keras.tree.pack_sequence_as(structure, [arrays[k] for k in input_specs(model)])
    model.predict(arrays, verbose=0)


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
    # An eager `predict` only hands each batch to `call`.
    run_eagerly, model.run_eagerly = model.run_eagerly, True
    model.make_predict_function(force=True)
    model.run_eagerly = run_eagerly


def _zeros(runtime: KerasRuntime) -> Arrays:
    return {
        name: np.zeros([size or (FREE_SIZE if axis else 1) for axis, size in enumerate(shape)])
        for name, (shape, _) in runtime.inputs.items()
    }


class _EagerRuntime(KerasRuntime):
    """Traces no graph of its own."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._model = model

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        return call_by_name(self._model, inputs)
