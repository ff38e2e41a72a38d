"""Finds the region of a TFLite graph that may compute in int8: the network before its heads.

A head is a convolution or dense layer whose result reaches the decoder or an output without
passing through another. It may hold scores beside coordinates, which no single scale can serve.
"""

from dataclasses import dataclass

from keras_landmarks._export.tflite.flatbuffer import Graph, Op

# In these three tables, the number is the op's first version for int8.
WEIGHTED = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 12}
#: Ops whose result has a scale of its own.
RESCALING = {"ADD": 2}
#: Ops whose operands and result share one scale.
MOVING = {
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS"], 1),
    **dict.fromkeys(["PAD", "STRIDED_SLICE", "SLICE", "CONCATENATION", "GATHER", "TRANSPOSE"], 2),
    **dict.fromkeys(["MAX_POOL_2D", "AVERAGE_POOL_2D", "MAXIMUM", "RELU", "RELU6"], 2),
    **dict.fromkeys(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], 2),
    **dict.fromkeys(["SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"], 2),
}
INT8_VERSIONS = WEIGHTED | RESCALING | MOVING
#: The axis of the output channels in the kernel, which is each op's second operand.
KERNEL_AXES = {
    **dict.fromkeys(["CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"], 0),
    **dict.fromkeys(["DEPTHWISE_CONV_2D", "CONV_3D_TRANSPOSE"], 3),
    "CONV_3D": 4,
}
#: The other ops between the layers of a network: activations, normalisation and upsampling.
BETWEEN_LAYERS = {
    *["LOGISTIC", "TANH", "LEAKY_RELU", "PRELU", "ELU", "GELU", "HARD_SWISH", "MINIMUM"],
    *["MUL", "SUB", "DIV", "MEAN", "SQUARE", "SQUARED_DIFFERENCE", "SQRT", "RSQRT", "NEG"],
    *["SPLIT", "SPLIT_V", "TILE", "PADV2", "MIRROR_PAD", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"],
}
# Smaller matrices stay float: they are cheap, and may belong to geometric transforms.
SMALLEST_MATRIX = 1024


@dataclass
class Int8Region:
    ops: list[Op]
    #: Maps each int8 tensor of those ops to the first of the tensors that share its scale.
    leaders: dict[int, int]
    #: The tensors whose ranges decide the scales.
    watched: list[int]


def operands(graph: Graph, op: Op) -> list[int]:
    """Returns the op's float inputs, without its weights."""
    floats = [tensor for tensor in op.inputs if graph.is_float(tensor)]
    return floats[:1] if graph.kind(op) in WEIGHTED else floats


def find_int8_region(graph: Graph) -> Int8Region:
    exposed, produced = _exposed(graph), set[int]()
    found = Int8Region([], {}, [])
    for op in graph.ops:
        kind, read = graph.kind(op), operands(graph, op)
        if not read or op.outputs[0] in exposed:
            continue
        if kind in WEIGHTED and _has_own_weights(graph, op):
            own_scale = [tensor for tensor in read if tensor not in found.leaders] + op.outputs
        elif kind in RESCALING and produced.issuperset(read):
            own_scale = op.outputs
        elif kind in MOVING and produced.issuperset(read):
            own_scale, joined = [], {found.leaders[tensor] for tensor in read}
            found.leaders[op.outputs[0]] = leader = min(joined)
            if len(joined) > 1:
                found.leaders = {x: leader if y in joined else y for x, y in found.leaders.items()}
        else:
            continue
        found.ops.append(op)
        found.watched += own_scale
        found.leaders |= {tensor: tensor for tensor in own_scale}
        produced.add(op.outputs[0])
    return found


def _exposed(graph: Graph) -> set[int]:
    """Returns the tensors that reach the decoder or an output without passing more weights."""
    exposed = set(graph.subgraph.outputs)
    inner = {*MOVING, *RESCALING, *BETWEEN_LAYERS}
    for op in reversed(graph.ops):
        kind = graph.kind(op)
        if kind == "SHAPE" or (kind in KERNEL_AXES and graph.constant(op.inputs[1]) is not None):
            continue
        if kind not in inner or exposed.intersection(op.outputs):
            exposed.update(op.inputs)
    return exposed


def _has_own_weights(graph: Graph, op: Op) -> bool:
    data, kernel, *bias = (graph.constant(tensor) for tensor in op.inputs if tensor >= 0)
    if data is not None or kernel is None or any(values is None for values in bias):
        return False
    return graph.kind(op) != "FULLY_CONNECTED" or kernel.size >= SMALLEST_MATRIX
