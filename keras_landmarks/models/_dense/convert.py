"""Walks a patch model's graph, and builds the dense form of each call."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_landmarks._backend import Tensor
from keras_landmarks._errors import InputError
from keras_landmarks._internals import (
    child_layers,
    graph_nodes,
    has_graph,
    output_structure,
    own_variables,
)
from keras_landmarks.layers.residual_block import ResidualBlock
from keras_landmarks.models._dense.cell_wise import SHAPE_ERRORS, cell_wise
from keras_landmarks.models._dense.dense_map import (
    Call,
    DenseMap,
    NoDenseForm,
    Traced,
    as_floats,
    dtype_of,
)
from keras_landmarks.models._dense.windows import PADS, WINDOW_RULES, pooled

ADVICE = "SlidingWindow gives the same map for any model, more slowly."
CALL_ERRORS: tuple[type[Exception], ...] = (*SHAPE_ERRORS, AttributeError, NotImplementedError)


def convert_graph(model: keras.Model, inputs: list[Traced], path: str = "") -> Any:
    """The model's outputs, in their own structure. `path` names the models around this one."""
    known = {id(tensor): traced for tensor, traced in zip(model.inputs, inputs, strict=True)}

    def look_up(value: Any) -> Any:
        return known[id(value)] if isinstance(value, keras.KerasTensor) else value

    for node in graph_nodes(model):
        arguments = (node.arguments.args, node.arguments.kwargs)
        call = Call(node.operation, *keras.tree.map_structure(look_up, arguments))
        name = path + node.operation.name
        try:
            outputs = keras.tree.flatten(_convert(call, name))
        except NoDenseForm as reason:
            raise InputError(
                f"The model has no exact dense form: the layer {name!r} "
                f"({type(node.operation).__name__}) {reason}. {ADVICE}"
            ) from None
        known.update(zip(map(id, node.outputs), outputs, strict=True))
    return keras.tree.map_structure(look_up, output_structure(model))


def _convert(call: Call, name: str) -> Any:
    operation = call.operation
    if has_graph(operation):
        return convert_graph(operation, call.inputs, f"{name}/")
    if type(operation) is ResidualBlock:
        return _residual_block(operation, call.inputs[0])
    if type(operation) not in WINDOW_RULES and (graph := _graph_inside(call)) is not None:
        return convert_graph(graph, call.inputs, f"{name}/")
    if keras.tree.is_nested(call.result):
        raise NoDenseForm("has several outputs")
    return Traced(call.result, _dense_map(call))


def _dense_map(call: Call) -> DenseMap:
    operation, kind = call.operation, type(call.operation).__name__
    sample, source = call.inputs[0].sample, call.inputs[0].map
    if getattr(operation, "data_format", None) == "channels_first":
        raise NoDenseForm("is channels-first")
    if type(operation) in WINDOW_RULES:
        return WINDOW_RULES[type(operation)](operation, source)

    # The operations of keras.ops have no public classes, so they are recognised by name.
    if type(operation).__module__.startswith("keras."):
        if kind.startswith("Random") and _rests_in_inference(operation, sample):
            return source  # Augmentation would move the pixels, but not their labels.
        if kind == "Dropout" and source.flat:
            return replace(cell_wise(_on_cells(call)), flat=True)
        if kind in ("Flatten", "Reshape", "Squeeze", "ExpandDims"):
            return _reshaped(call)
        if kind == "GetItem" and sample.ndim > 2:
            return _sliced(call)
        if kind in ("Mean", "Max", "Amax") and _reduces_space(operation, sample.ndim):
            reduction = "mean" if kind == "Mean" else "max"
            return pooled(source, reduction, source.cells.tolist(), 1, dtype_of(sample))
    return cell_wise(call)


def _residual_block(block: ResidualBlock, source: Traced) -> Traced:
    if block.padding != "valid":
        raise NoDenseForm(f'{PADS} (padding="{block.padding}")')

    def through(traced: Any, *steps: Any) -> Traced:
        for step in steps:
            traced = _convert(Call(step, [traced], {}), block.name)
        return traced

    def relu() -> layers.Layer:
        return layers.ReLU(dtype=block.dtype_policy)

    branch = source
    for index, steps in enumerate(zip(block.convolutions, block.normalizations, strict=True)):
        branch = through(through(branch, relu()) if index else branch, *steps)
    cells = branch.map.cells
    crop = [
        slice(block.margin, block.margin + n * block.strides, block.strides) for n in cells.tolist()
    ]
    shortcut = Traced(
        source.sample[(slice(None), *crop)], source.map.select(block.margin, cells, block.strides)
    )
    if block.projects:
        shortcut = through(shortcut, block.shortcut_convolution, block.shortcut_normalization)
    return through([shortcut, branch], layers.Add(dtype=block.dtype_policy), relu())


def _graph_inside(call: Call) -> keras.Model | None:
    """The graph of a user's layer that only calls other layers and `keras.ops`, if it is one."""
    layer = call.operation
    if type(layer).__module__.startswith("keras.") or not isinstance(layer, keras.Layer):
        return None
    if own_variables(layer) or not child_layers(layer):
        return None
    inputs = [keras.Input(tuple(x.sample.shape[1:]), dtype=dtype_of(x.sample)) for x in call.inputs]
    try:
        return keras.Model(inputs, call.run(inputs, layer.call))
    except CALL_ERRORS:
        return None


def _rests_in_inference(operation: Any, sample: Tensor) -> bool:
    return np.array_equal(as_floats(operation(sample, training=False)), as_floats(sample))


def _on_cells(call: Call) -> Call:
    """Rewrites a `Dropout` on a flattened input as one that comes before the flattening."""
    sample, source = call.inputs[0].sample, call.inputs[0].map
    cells = keras.ops.reshape(sample, (len(sample), *source.cells.tolist(), -1))
    dropout = layers.Dropout(call.operation.rate, dtype=call.operation.dtype_policy)
    return Call(dropout, [Traced(cells, replace(source, flat=False))], {})


def _reshaped(call: Call) -> DenseMap:
    source, shape = call.inputs[0].map, call.result.shape
    if shape == call.inputs[0].sample.shape:
        return source
    flat = replace(source, flat=True)
    if len(shape) == 2:
        return flat
    if tuple(shape[1:-1]) == (1,) * len(source.cells):
        return flat.gathered()
    raise NoDenseForm("rearranges the patch's cells")


def _sliced(call: Call) -> DenseMap:
    source, key = call.inputs[0].map, call.args[1]
    key = list(key) if isinstance(key, tuple | list) else [key]
    if not all(isinstance(part, int | slice) or part is Ellipsis for part in key):
        raise NoDenseForm("rearranges the patch's cells")
    gap = key.index(Ellipsis) if Ellipsis in key else len(key)
    named = [part for part in key if part is not Ellipsis]
    batch, *space, channels = (
        named[:gap] + [slice(None)] * (len(source.cells) + 2 - len(named)) + named[gap:]
    )
    kept = [range(count)[part] for count, part in zip(source.cells.tolist(), space, strict=True)]
    ranges = [part if isinstance(part, range) else range(part, part + 1) for part in kept]
    keeps_layout = isinstance(channels, slice) and len({type(part) for part in kept}) == 1
    if batch != slice(None) or not keeps_layout or any(part.step < 0 for part in ranges):
        raise NoDenseForm("rearranges the patch's cells")
    source = source.select(*np.transpose([(part.start, len(part), part.step) for part in ranges]))
    if channels == slice(None):
        return source
    return replace(source, tensor=source.tensor[(*[slice(None)] * (1 + len(space)), channels)])


def _reduces_space(operation: Any, ndim: int) -> bool:
    axes = [] if operation.axis is None else sorted(np.ravel(operation.axis) % ndim)
    return ndim > 2 and axes == list(range(1, ndim - 1))
