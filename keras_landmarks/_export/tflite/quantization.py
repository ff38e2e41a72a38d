"""Quantises a float TFLite file to float16 or int8. Inputs, outputs and decoding stay as they are.

We do this ourselves because the converter's quantiser can exclude parts of a graph only by name.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_landmarks._errors import InputError
from keras_landmarks._export.tflite.flatbuffer import Flatbuffer, Graph, Op
from keras_landmarks._export.tflite.int8_region import (
    INT8_VERSIONS,
    KERNEL_AXES,
    SMALLEST_MATRIX,
    WEIGHTED,
    Int8Region,
    find_int8_region,
    operands,
)
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._runtimes.tflite import open_interpreter

# The kernel of a float op is stored as int8 only if it holds at least this share of all weights.
SMALLEST_SHARE = 0.01
Ranges = dict[int, np.ndarray]


def to_float16(content: bytes) -> bytes:
    file = Flatbuffer(content)
    for graph in file.graphs:
        _shrink_kernels(graph, "float16", SMALLEST_MATRIX)
    return file.pack()


def to_int8(content: bytes, samples: Iterable[Arrays]) -> bytes:
    file = Flatbuffer(content)
    regions = [find_int8_region(graph) for graph in file.graphs]
    ranges = measure_ranges(content, [region.watched for region in regions], samples)
    weights = sum(len(x.data) for x in file.file.buffers if x.data is not None) / 4
    for graph, region, measured in zip(file.graphs, regions, ranges, strict=True):
        _set_scales(graph, region, measured)
        _shrink_kernels(graph, "int8", max(SMALLEST_MATRIX, weights * SMALLEST_SHARE))
    return file.pack()


def _set_scales(graph: Graph, region: Int8Region, ranges: Ranges) -> None:
    """Switches the region's ops to int8 tensors, and adds conversions at its borders."""
    scales = {
        leader: _scale_of([x for tensor, x in ranges.items() if region.leaders[tensor] == leader])
        for leader in set(region.leaders.values())
    }
    twins = {tensor: graph.add_twin(tensor) for tensor in region.leaders}
    for tensor, twin in twins.items():
        graph.tensors[twin].name, graph.tensors[twin].type = None, schema.TensorType.INT8
        graph.tensors[twin].quantization = scales[region.leaders[tensor]]

    inside, ops = set(region.ops), []
    only_int8 = {op.outputs[0] for op in inside}
    only_float = twins.keys() - only_int8
    for op in graph.ops:
        if op in inside:
            read = operands(graph, op)
            for tensor in only_float.intersection(read):
                ops.append(graph.make_op("QUANTIZE", [tensor], [twins[tensor]]))
                only_float.remove(tensor)
            op.inputs = [twins[tensor] if tensor in read else tensor for tensor in op.inputs]
            op.outputs = [twins[op.outputs[0]]]
            graph.require_version(op, INT8_VERSIONS[graph.kind(op)])
            if graph.kind(op) in WEIGHTED:
                _quantize_weights(graph, op)
        elif graph.kind(op) == "SHAPE" and op.inputs[0] in only_int8:
            op.inputs = [twins[op.inputs[0]]]
        else:
            for tensor in only_int8.intersection(op.inputs):
                ops.append(graph.make_op("DEQUANTIZE", [twins[tensor]], [tensor], version=2))
                only_int8.remove(tensor)
        ops.append(op)
    graph.ops = ops


def _scale_of(ranges: list[np.ndarray]) -> schema.QuantizationParametersT:
    below, above = np.abs(ranges).max(0)
    if not np.isfinite(below + above):
        raise InputError("The network gives NaN or infinity on the data, so it has no int8 form.")
    scale = (below + above or 1.0) / 255
    return _parameters([scale], [round(below / scale) - 128])


def _quantize_weights(graph: Graph, op: Op) -> None:
    axis, input_scale = KERNEL_AXES[graph.kind(op)], graph.tensors[op.inputs[0]].quantization.scale
    kernel = graph.constant(op.inputs[1])
    assert kernel is not None
    bias = graph.constant(op.inputs[2]) if op.inputs[2:] and op.inputs[2] >= 0 else None
    # Where weights are nearly zero, their scale must still leave the bias within int32.
    least = 0 if bias is None else np.abs(bias) / input_scale / 2**30
    op.inputs[1] = _add_int8_kernel(graph, kernel, axis, least)
    if bias is not None:
        scales = input_scale * graph.tensors[op.inputs[1]].quantization.scale
        op.inputs[2] = graph.add_constant(np.round(bias / scales).astype(np.int32))
        graph.tensors[op.inputs[2]].quantization = _parameters(scales, [0] * len(scales))


def _add_int8_kernel(graph: Graph, kernel: np.ndarray, axis: int, least: np.ndarray | int) -> int:
    """Quantises the kernel symmetrically, with a scale for each output channel."""
    others = tuple(set(range(kernel.ndim)) - {axis})
    scales = np.maximum(np.abs(kernel).max(others) / 127, np.maximum(least, 1e-12))
    tensor = graph.add_constant(np.round(kernel / np.expand_dims(scales, others)).astype(np.int8))
    graph.tensors[tensor].quantization = _parameters(scales, [0] * len(scales), axis)
    return tensor


def _shrink_kernels(graph: Graph, dtype: str, smallest: float) -> None:
    """Stores the kernels of float ops in `dtype`. The runtime widens them as it loads the file."""
    widening = []
    for op in graph.ops:
        kernel = graph.constant(op.inputs[1]) if graph.kind(op) in KERNEL_AXES else None
        if kernel is None or kernel.size < smallest:
            continue
        if dtype == "float16":
            stored, version = graph.add_constant(kernel.astype(np.float16)), 3
        else:
            stored, version = _add_int8_kernel(graph, kernel, KERNEL_AXES[graph.kind(op)], 0), 5
        op.inputs[1] = graph.add_tensor(kernel.shape)
        widening.append(graph.make_op("DEQUANTIZE", [stored], [op.inputs[1]], version=version))
    graph.ops = widening + graph.ops


def _parameters(
    scales: Iterable, zeros: list[int], axis: int = 0
) -> schema.QuantizationParametersT:
    return schema.QuantizationParametersT(
        scale=np.array(scales, np.float32),
        zeroPoint=np.array(zeros, np.int64),
        quantizedDimension=axis,
    )


def measure_ranges(
    content: bytes, watched: Sequence[Sequence[int]], samples: Iterable[Arrays]
) -> list[Ranges]:
    """Maps, for each subgraph, each watched tensor to its (lowest, highest), with zero included.

    A copy of the file records the extremes in variables, which persist across a loop's iterations,
    so that measuring is as fast as running the file itself.
    """
    copy = Flatbuffer(content)
    main, resets, reads = copy.main, [], []
    for number, (graph, tensors) in enumerate(zip(copy.graphs, watched, strict=True)):
        if not tensors:
            continue
        name, zeros = f"extremes_{number}", np.zeros(2 * len(tensors), np.float32)
        _watch(graph, tensors, name)
        opened, variable = _variable(main, name)
        result = main.add_tensor(zeros.shape)
        main.tensors[result].name = name
        main.subgraph.outputs.append(result)
        resets += [
            opened,
            main.make_op("ASSIGN_VARIABLE", [variable, main.add_constant(zeros)], []),
        ]
        reads.append(main.make_op("READ_VARIABLE", [variable], [result]))
    main.ops = [*resets, *main.ops, *reads]

    run = open_interpreter(copy.pack()).get_signature_runner()
    extremes = {
        number: np.zeros((len(tensors), 2)) for number, tensors in enumerate(watched) if tensors
    }
    for sample in samples:
        outputs = run(**sample)
        for number, so_far in extremes.items():
            np.maximum(so_far, outputs[f"extremes_{number}"].reshape(-1, 2), out=so_far)
    return [
        {tensor: extremes[number][row] * [-1, 1] for row, tensor in enumerate(tensors)}
        for number, tensors in enumerate(watched)
    ]


def _watch(graph: Graph, tensors: Sequence[int], name: str) -> None:
    """Adds ops that keep the highest -x and the highest x of each tensor in the variable `name`."""
    extremes, probes = [], {}
    for tensor in tensors:
        axes = graph.add_constant(np.arange(len(graph.shape(tensor)), dtype=np.int32))
        lowest, negated, highest = (graph.add_tensor([]) for _ in range(3))
        probes[tensor] = [
            graph.make_op("REDUCE_MIN", [tensor, axes], [lowest], schema.ReducerOptionsT()),
            graph.make_op("NEG", [lowest], [negated]),
            graph.make_op("REDUCE_MAX", [tensor, axes], [highest], schema.ReducerOptionsT()),
        ]
        extremes += [negated, highest]
    # Each probe directly follows its tensor, so that the memory is freed as early as before.
    ops = [probe for tensor in graph.subgraph.inputs for probe in probes.pop(tensor, [])]
    for op in graph.ops:
        ops += [op, *(probe for tensor in op.outputs for probe in probes.pop(tensor, []))]
    opened, variable = _variable(graph, name)
    now, before, both = (graph.add_tensor([len(extremes)]) for _ in range(3))
    graph.ops = [
        *ops,
        graph.make_op("PACK", extremes, [now], schema.PackOptionsT(valuesCount=len(extremes))),
        opened,
        graph.make_op("READ_VARIABLE", [variable], [before]),
        graph.make_op("MAXIMUM", [before, now], [both]),
        graph.make_op("ASSIGN_VARIABLE", [variable, both], []),
    ]


def _variable(graph: Graph, name: str) -> tuple[Op, int]:
    handle = graph.add_tensor([], schema.TensorType.RESOURCE)
    options = schema.VarHandleOptionsT(container="", sharedName=name)
    return graph.make_op("VAR_HANDLE", [], [handle], options), handle
