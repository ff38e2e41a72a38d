"""Makes a Keras model's first real call as fast as the rest.

Calling it once is not enough: Keras traces `predict` anew for a second size, and `model(x)` runs op
by op. So both go through one graph with free sizes, which is traced and run in advance.
"""

import copy
import gc
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import wrapt

from keras_landmarks._internals import input_structure, is_recording_gradients
from keras_landmarks._runtimes.keras_model import (
    REFUSALS,
    KerasRuntime,
    call_named,
)
from keras_landmarks._runtimes.predictor import Arrays, Predictor

KERAS_BATCH_SIZE = 32
WORKING_SIDE = 512


class WarmModel(wrapt.ObjectProxy):
    """A proxy for a model. Inference uses one traced graph; everything else goes to the model."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        declared = input_structure(model)
        # A proxy keeps only those attributes for itself whose names start with `_self_`.
        self._self_specs = [tf.TensorSpec(x.shape, x.dtype) for x in keras.tree.flatten(declared)]
        self._self_graph = tf.function(
            lambda *flat: model(keras.tree.pack_sequence_as(declared, flat), training=False),
            input_signature=self._self_specs,
            autograph=False,
        )

    def __call__(self, inputs: Any, *args: Any, **options: Any) -> Any:
        is_plain = not args and all(x is None or x is False for x in keras.tree.flatten(options))
        # Training, gradients and enclosing graphs get the model as it is.
        is_inference = is_plain and tf.executing_eagerly() and not is_recording_gradients()
        if is_inference and (flat := self._graph_inputs(inputs)):
            return self._self_graph(*flat)
        return self.__wrapped__(inputs, *args, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return WarmModel, (self.__wrapped__,)

    def __copy__(self, memo: Any = None) -> "WarmModel":
        return WarmModel(copy.copy(self.__wrapped__))

    __deepcopy__ = __copy__

    def predict_on_batch(self, x: Any) -> Any:
        if not (flat := self._batch_inputs(x)):
            return self.__wrapped__.predict_on_batch(x)
        return keras.tree.map_structure(np.asarray, self._self_graph(*flat))

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **options: Any) -> Any:
        if args[1:] or options.keys() - {"verbose"} or not (flat := self._batch_inputs(x)):
            return self.__wrapped__.predict(x, batch_size, *args, **options)
        # Keras would build a tf.data pipeline for each call, which takes 60 ms or more.
        size = batch_size or KERAS_BATCH_SIZE
        starts = range(0, len(flat[0]), size)
        batches = [self._self_graph(*(part[at : at + size] for part in flat)) for at in starts]
        return keras.tree.map_structure(lambda *parts: np.r_[parts], *batches)

    def _batch_inputs(self, inputs: Any) -> list[tf.Tensor] | None:
        """Also returns None if the model has its own `predict_step`, or the lengths are wrong."""
        flat = self._graph_inputs(inputs) or []
        is_stock = type(self.__wrapped__).predict_step is keras.Model.predict_step
        return flat if is_stock and len({len(x) for x in flat}) == 1 and len(flat[0]) else None

    def _graph_inputs(self, inputs: Any) -> list[tf.Tensor] | None:
        """Returns None for inputs that Keras has to adapt or refuse, such as a data set."""
        declared, flat = input_structure(self.__wrapped__), keras.tree.flatten(inputs)
        if isinstance(inputs, Mapping) and isinstance(declared, Mapping):
            flat = keras.tree.flatten({key: inputs.get(key) for key in declared})
        elif isinstance(inputs, Mapping) or isinstance(declared, Mapping):
            return None
        specs = self._self_specs
        if len(flat) != len(specs) or not all(isinstance(x, np.ndarray | tf.Tensor) for x in flat):
            return None
        flat = [tf.cast(x, spec.dtype) for x, spec in zip(flat, specs, strict=True)]
        return flat if all(map(tf.TensorSpec.is_compatible_with, specs, flat)) else None


class WarmRuntime(KerasRuntime):
    """Runs a `WarmModel` through its existing graph, without tracing another."""

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        return call_named(self._model, inputs)

    def warm_up(self, probes: Iterable[Arrays]) -> None:
        for probe in probes:
            # A user's model may reject every generated size. Its graph is optimised by then.
            with suppress(*REFUSALS):
                self(probe)
                if blank := blank_at_working_size(self, probe):
                    self(blank)
                break
        # Tracing leaves so much garbage that a full collection would fall on an early call.
        gc.collect()


def blank_at_working_size(predictor: Predictor, probe: Arrays) -> Arrays | None:
    """Returns the probe with large black images, or None if the model's 2D sizes are fixed.

    After only a small probe, the first real image would still wait for memory to be allocated.
    """
    blank = {
        name: np.zeros((len(probe[name]), WORKING_SIDE, WORKING_SIDE, probe[name].shape[3]), dtype)
        for name, (shape, dtype) in predictor.inputs.items()
        if len(shape) == 4 and shape[1:3] == (None, None)
    }
    return probe | blank if blank else None
