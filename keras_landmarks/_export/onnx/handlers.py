"""Translations of the TensorFlow ops that tf2onnx lacks, or gives another meaning.

A handler gets tf2onnx's graph and a node, which it replaces. `repair` works on the result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper
from tf2onnx.utils import make_name

Step = Callable[..., str]
#: The types for which ONNX Runtime has `Where`.
SELECTABLE = ("float32", "float64", "int32", "int64", "uint8")


def _translation(rule: Callable[..., str], *flags: str) -> tuple[Callable, list]:
    """`rule(step, dtype, *inputs, *flags)` returns the result, and `step` adds an ONNX node.

    `flags` name the attributes of the TensorFlow op that the rule needs.
    """

    def handler(graph: Any, node: Any, *_: Any) -> None:
        def step(op: str, *inputs: Any, **attributes: Any) -> str:
            names = [
                x if isinstance(x, str) else graph.make_const(make_name(op), x).output[0]
                for x in inputs
            ]
            return str(graph.make_node(op, names, attributes).output[0])

        dtype = helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.output[0]))
        result = rule(step, dtype, *node.input, *(node.get_attr_value(flag) for flag in flags))
        node.type = "Identity"
        graph.replace_inputs(node, [result])

    return handler, []


def _scatter(step: Step, dtype: np.dtype, indices: str, updates: str, shape: str) -> str:
    """TensorFlow sums the updates of one cell.

    ONNX's `ScatterND` can sum too, but ONNX Runtime's threads then lose each other's additions.
    `ScatterElements` on a table of (cells, values in a cell) keeps each sum in one thread.
    """
    none, one = np.array([0]), np.array([1])
    shape, indices = (step("Cast", x, to=TensorProto.INT64) for x in (shape, indices))
    depth = step("Shape", indices, start=-1)
    grid = step("Slice", shape, none, depth)
    inner = step("Slice", step("Concat", shape, one, axis=0), depth, np.array([2**31]))
    axes = step("Range", np.array(0), step("Squeeze", depth), np.array(1))
    is_later = step("Greater", axes, step("Unsqueeze", axes, one))
    strides = step("ReduceProd", step("Where", is_later, grid, one), one, keepdims=0)
    cells = step("ReduceSum", step("Mul", indices, strides), np.array([-1]))
    cells, width = step("Reshape", cells, np.array([-1, 1])), step("ReduceProd", inner)
    rows = step("Concat", step("Shape", cells, end=1), width, axis=0)

    zero = helper.make_tensor("zero", helper.np_dtype_to_tensor_dtype(dtype), [1], [0])
    table = step("Concat", step("ReduceProd", grid), width, axis=0)
    sums = step(
        "ScatterElements",
        step("ConstantOfShape", table, value=zero),
        step("Expand", cells, rows),
        step("Reshape", updates, rows, allowzero=1),
        reduction="add",
    )
    return step("Reshape", sums, shape, allowzero=1)


def _floor_divide(step: Step, dtype: np.dtype, dividend: str, divisor: str) -> str:
    """ONNX's division of integers rounds towards zero."""
    if dtype.kind == "f":
        return step("Floor", step("Div", dividend, divisor))
    return step("Div", step("Sub", dividend, step("Mod", dividend, divisor)), divisor)


def _floor_modulo(step: Step, dtype: np.dtype, dividend: str, divisor: str) -> str:
    if dtype.kind != "f":
        return step("Mod", dividend, divisor)
    return step(
        "Sub", dividend, step("Mul", _floor_divide(step, dtype, dividend, divisor), divisor)
    )


def _select(step: Step, dtype: np.dtype, condition: str, chosen: str, other: str) -> str:
    """tf2onnx multiplies by the condition, which lets a NaN through from the side not taken."""
    if dtype.name in SELECTABLE:
        return step("Where", condition, chosen, other)
    wide = (step("Cast", x, to=TensorProto.DOUBLE) for x in (chosen, other))
    return step("Cast", step("Where", condition, *wide), to=helper.np_dtype_to_tensor_dtype(dtype))


def _log1p(step: Step, dtype: np.dtype, values: str) -> str:
    return step("Log", step("Add", values, np.ones((), dtype)))


def _resize(
    mode: str, step: Step, _: np.dtype, images: str, size: str, corners: int, centres: int
) -> str:
    """Always states the size. tf2onnx states a scale where it can, which may round a row away."""
    planes = step("Transpose", images, perm=[0, 3, 1, 2])
    sizes = step(
        "Concat", step("Shape", planes, end=2), step("Cast", size, to=TensorProto.INT64), axis=0
    )
    places = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    rounding = "round_prefer_ceil" if corners or centres else "floor"
    options = {"mode": mode, "coordinate_transformation_mode": places, "nearest_mode": rounding}
    # ONNX Runtime takes sizes whose number it cannot infer for none.
    resized = step("Resize", planes, "", "", step("Reshape", sizes, np.array([4])), **options)
    return step("Transpose", resized, perm=[0, 2, 3, 1])


_RESIZE_FLAGS = ("align_corners", "half_pixel_centers")
HANDLERS = {
    "ResizeBilinear": _translation(partial(_resize, "linear"), *_RESIZE_FLAGS),
    "ResizeNearestNeighbor": _translation(partial(_resize, "nearest"), *_RESIZE_FLAGS),
    "ScatterNd": _translation(_scatter),
    "FloorDiv": _translation(_floor_divide),
    "FloorMod": _translation(_floor_modulo),
    "SelectV2": _translation(_select),
    "Log1p": _translation(_log1p),
}


def repair(graph: GraphProto) -> None:
    """Mends the nodes that tf2onnx leaves in a form that ONNX Runtime refuses, in loops too."""
    for node in graph.node:
        attributes = {each.name: each for each in node.attribute}
        for inner in (each.g for each in node.attribute if each.HasField("g")):
            repair(inner)
        if node.op_type == "Identity":
            del node.input[1:]  # What was a list of tensors still has its elements' shape.
        dilations = attributes["dilations"].ints if "dilations" in attributes else [1]
        if node.op_type == "Conv" and "auto_pad" in attributes and max(dilations) > 1:
            reach = np.multiply(dilations, np.subtract(attributes["kernel_shape"].ints, 1))
            node.attribute.remove(attributes["auto_pad"])
            pads = np.r_[reach // 2, reach - reach // 2].tolist()
            node.attribute.append(helper.make_attribute("pads", pads))
