"""Measures the value ranges of chosen tensors in a TFLite file, including those inside loops."""

from collections.abc import Iterable, Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_landmarks._export.tflite.flatbuffer import Flatbuffer, Graph, Op
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._runtimes.tflite import open_interpreter

Ranges = dict[int, np.ndarray]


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
