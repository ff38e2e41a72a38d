"""Turns a Keras call into one simplified TensorFlow graph, with its weights as constants."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._internals import simplified_graph, with_captures_as_constants
from keras_landmarks._runtimes.frozen_graph import input_node, output_node

#: None of these passes changes a result.
PASSES = ["function", "constfold", "common_subgraph_elimination", "dependency", "pruning"]
#: It asks TensorFlow to take a loop apart into single ops, which other formats cannot read.
LOWERING = "_lower_using_switch_merge"


class _Constants(keras.StatelessScope):
    """Makes each constant where it is read, so that inside a loop too it can be folded."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self._values = {id(variable): np.array(variable.numpy()) for variable in model.variables}

    def get_current_value(self, variable: keras.Variable) -> Any:
        value = self._values.get(id(variable))
        return super().get_current_value(variable) if value is None else tf.constant(value)


def freeze(
    model: keras.Model,
    call: Callable[[Mapping[str, tf.Tensor]], Mapping[str, tf.Tensor]],
    specs: Mapping[str, tf.TensorSpec],
    *,
    keep_checks: bool = True,
) -> tuple[Any, dict[str, tf.TensorSpec]]:
    """Returns the `GraphDef` of `call`, which uses `model`, and the specs of its outputs.

    Its ends are named by `input_node` and `output_node`. `keep_checks` keeps its assertions.
    """
    constants, outputs = _Constants(model), {}

    def run(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with constants:
            results = call(dict(zip(specs, tensors, strict=True)))
        outputs.update({name: tf.TensorSpec(x.shape, x.dtype) for name, x in results.items()})
        return [tf.identity(x, output_node(index)) for index, x in enumerate(results.values())]

    numbered = [
        tf.TensorSpec(spec.shape, spec.dtype, input_node(index))
        for index, spec in enumerate(specs.values())
    ]
    traced = tf.function(run, autograph=False).get_concrete_function(*numbered)
    graph = (with_captures_as_constants(traced) if traced.captured_inputs else traced).graph
    definition = graph.as_graph_def()
    for nodes in (definition.node, *(x.node_def for x in definition.library.function)):
        for node in nodes:
            node.attr.pop(LOWERING, None)
    ends = [*map(input_node, range(len(specs))), *map(output_node, range(len(outputs)))]
    passes = PASSES if keep_checks else ["debug_stripper", *PASSES]
    return simplified_graph(definition, ends, passes), outputs
