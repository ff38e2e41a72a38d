"""Folds batch normalisation, bias and ReLU into a 3D convolution's Conv2D.

The converter does that in 2D, but stops at the reshape that turns planes back into a volume.
"""

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from keras_landmarks._export.tflite.flatbuffer import Graph, Op

ACTIVATIONS = {"RELU": Activation.RELU, "RELU6": Activation.RELU6}


def fold_into_convolutions(graph: Graph) -> None:
    readers, folded = graph.readers(), set()

    def sole_reader(op: Op) -> Op | None:
        found = readers[op.outputs[0]]
        return found[0] if len(found) == 1 and op.outputs[0] not in graph.subgraph.outputs else None

    renamed = {}
    for convolution in graph.ops:
        reshape = sole_reader(convolution) if graph.kind(convolution) == "CONV_2D" else None
        if reshape is None or graph.kind(reshape) != "RESHAPE":
            continue
        last = reshape
        while (op := sole_reader(last)) and _absorb(graph, convolution, last.outputs[0], op):
            renamed[op.outputs[0]] = reshape.outputs[0]
            folded.add(op)
            last = op
    graph.ops = [op for op in graph.ops if op not in folded]
    for op in graph.ops:
        op.inputs = [renamed.get(tensor, tensor) for tensor in op.inputs]
    graph.subgraph.outputs = [renamed.get(tensor, tensor) for tensor in graph.subgraph.outputs]


def _absorb(graph: Graph, convolution: Op, volume: int, op: Op) -> bool:
    """Folds `op`, which reads `volume`, the reshaped result, into the convolution if it can."""
    options, kind = convolution.builtinOptions, graph.kind(op)
    kernel, bias = (graph.constant(tensor) for tensor in convolution.inputs[1:])
    if kernel is None or bias is None or options.fusedActivationFunction != Activation.NONE:
        return False
    if kind in ACTIVATIONS:
        options.fusedActivationFunction = ACTIVATIONS[kind]
        return True
    if kind not in ("ADD", "MUL"):
        return False
    values = graph.constant(op.inputs[op.inputs[0] == volume])
    shape = graph.shape(volume)
    if values is None or values.ndim > len(shape) or shape[-1:] != [len(bias)]:
        return False
    if np.prod(values.shape[:-1]) != 1 or values.size not in (1, len(bias)):
        return False
    values = values.ravel()
    if kind == "MUL":
        convolution.inputs[1] = graph.add_constant(kernel * values[:, None, None, None])
    convolution.inputs[2] = graph.add_constant(bias * values if kind == "MUL" else bias + values)
    options.fusedActivationFunction = op.builtinOptions.fusedActivationFunction
    return True
