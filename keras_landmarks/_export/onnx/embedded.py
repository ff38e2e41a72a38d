"""An ONNX network inside a Keras model. ONNX Runtime runs it, and an ONNX export takes it in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import onnx
import tensorflow as tf
from onnx import compose, helper, version_converter

from keras_landmarks._runtimes.onnx import OnnxRuntime

#: The op that stands for the network in a TensorFlow graph.
STAND_IN = "PyFuncStateless"
PREFIX = "network/"
STANDARD = ("", "ai.onnx")


class EmbeddedNetwork(keras.layers.Layer):
    def __init__(self, path: Path) -> None:
        super().__init__(autocast=False, dtype="float32")
        runtime, content = OnnxRuntime(path), path.read_bytes()
        # As functions, so that Keras does not track them.
        self.runtime, self.content = (lambda: runtime), (lambda: content)

    def call(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        runtime = self.runtime()

        def run(*arrays: Any) -> list:
            return list(runtime.run(dict(zip(runtime.inputs, arrays, strict=True))).values())

        dtypes = [tf.as_dtype(dtype) for _, dtype in runtime.outputs.values()]
        ordered = [inputs[name] for name in runtime.inputs]
        results = tf.nest.flatten(tf.numpy_function(run, ordered, dtypes, stateful=False))
        named = zip(runtime.outputs.items(), results, strict=True)
        return {name: tf.ensure_shape(result, shape) for (name, (shape, _)), result in named}

    def compute_output_spec(self, inputs: Any) -> dict[str, keras.KerasTensor]:
        outputs = self.runtime().outputs.items()
        return {name: keras.KerasTensor(shape, dtype.name) for name, (shape, dtype) in outputs}

    def put_into(self, model: onnx.ModelProto) -> None:
        """Replaces the stand-in with the network's own nodes, and gives both one opset."""
        network, (opset,) = onnx.load_from_string(self.content()), _standard_opsets(model)
        if (own := _standard_opsets(network)[0].version) < opset.version:
            network = version_converter.convert_version(network, opset.version)
        # Later opsets have not changed the meaning of the ops that a decoder uses.
        opset.version = max(own, opset.version)
        model.ir_version = max(model.ir_version, network.ir_version)
        inner, nodes = compose.add_prefix_graph(network.graph, PREFIX), model.graph.node
        index = [node.op_type for node in nodes].index(STAND_IN)
        stand_in, after = nodes[index], nodes[index + 1 :]
        taken = zip(stand_in.input, self.runtime().inputs, strict=True)
        given = zip(self.runtime().outputs, stand_in.output, strict=True)
        joined = [
            *(helper.make_node("Identity", [x], [PREFIX + name]) for x, name in taken),
            *inner.node,
            *(helper.make_node("Identity", [PREFIX + name], [x]) for name, x in given),
            *after,
        ]
        del nodes[index:]
        nodes.extend(joined)
        model.graph.initializer.extend(inner.initializer)
        model.functions.extend(network.functions)
        model.opset_import.extend(x for x in network.opset_import if x.domain not in STANDARD)


def _standard_opsets(model: onnx.ModelProto) -> list[onnx.OperatorSetIdProto]:
    return [opset for opset in model.opset_import if opset.domain in STANDARD]
