"""The `Predictor` for a graph that `freeze` made."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from keras_landmarks._runtimes.metadata import Described
from keras_landmarks._runtimes.predictor import Arrays, Predictor


def input_node(index: int) -> str:
    return f"frozen_input_{index}"


def output_node(index: int) -> str:
    return f"frozen_output_{index}"


class FrozenGraph(Predictor):
    is_thread_safe = True

    def __init__(self, graph: bytes, inputs: Described, outputs: Described, metadata: Any) -> None:
        self.inputs, self.outputs, self.metadata = inputs, outputs, metadata
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        config.intra_op_parallelism_threads = tf.config.threading.get_intra_op_parallelism_threads()
        config.inter_op_parallelism_threads = tf.config.threading.get_inter_op_parallelism_threads()
        config.gpu_options.allow_growth = True
        # The graph is simplified already. A second pass would cost a second, and gain nothing.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.Graph().as_default():
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph), name="")
            self._session = tf.compat.v1.Session(config=config)

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        fed = {f"{input_node(index)}:0": inputs[name] for index, name in enumerate(self.inputs)}
        wanted = {name: f"{output_node(index)}:0" for index, name in enumerate(self.outputs)}
        return self._session.run(wanted, fed)
