"""Traces the function that every export holds, with its input shapes and its output names."""

import functools
import math
from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.rewrites import FOR_EXPORT, rewritten
from keras_landmarks._internals import output_structure
from keras_landmarks._runtimes.keras_model import (
    Specs,
    call_by_name,
    input_specs,
    with_export_names,
)
from keras_landmarks._runtimes.predictor import LONE_OUTPUT
from keras_landmarks.models._dense.pixel_model import classify
from keras_landmarks.models.sliding_window import SlidingWindow

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
#: These ops return values of their first operand, means of those values, or zeros.
KEEP_BOUNDS = {
    *["Identity", "StopGradient", "EnsureShape", "Cast", "Reshape", "Squeeze", "ExpandDims"],
    *["Transpose", "ReverseV2", "Slice", "StridedSlice", "Split", "SplitV", "Unpack", "GatherV2"],
    *["Pad", "Tile", "BroadcastTo", "BatchToSpaceND", "DepthToSpace", "Mean", "Max", "Min"],
    *["MaxPool", "AvgPool", "ResizeBilinear", "ResizeNearestNeighbor"],
}


def trace(model: keras.Model, specs: Specs | None = None) -> tf.types.experimental.ConcreteFunction:
    """The result takes each input as a keyword argument, and returns a dictionary."""

    @tf.function(autograph=False)
    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return call_as_exported(model, inputs)

    return serve.get_concrete_function(**(specs or input_specs(model)))


def call_as_exported(model: keras.Model, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    named = with_export_names(model, call_by_name(rewritten(model, FOR_EXPORT), inputs))
    is_our_name = not isinstance(output_structure(model), Mapping) and not any(
        layer.name == LONE_OUTPUT for layer in model.layers
    )
    if is_our_name and LONE_OUTPUT in named and not gives_probabilities(model, named[LONE_OUTPUT]):
        return {"output_0": named[LONE_OUTPUT]}
    return named


def fixed_specs(model: keras.Model, shape: Sequence[int] | None) -> dict[str, tf.TensorSpec]:
    """Fixes the input sizes. `shape` is the spatial sizes, for a batch of one, or the whole shape.

    If `shape` is None, the model must fix the spatial sizes itself.
    """
    specs = input_specs(model)
    rank = max(spec.shape.rank for spec in specs.values())
    images = [spec for spec in specs.values() if spec.shape.rank == rank]
    if shape is None:
        shape = [images[0].shape[0] or 1, *images[0].shape[1:]]
        if None in shape:
            raise InputError(
                f"The model takes {images[0].name} of shape {images[0].shape}, "
                "so --static needs --input-shape."
            )
    if len(shape) not in (rank - 2, rank):
        raise InputError(
            f"The model takes {images[0].name} of shape {images[0].shape}, so --input-shape needs "
            f"{rank - 2} spatial sizes, or all {rank}. Received: {tuple(shape)}"
        )
    whole = list(shape) if len(shape) == rank else [images[0].shape[0] or 1, *shape, None]
    fixed = {}
    for name, spec in specs.items():
        wanted = whole if spec.shape.rank == rank else [whole[0], *spec.shape[1:]]
        if not spec.shape.is_compatible_with(wanted):
            raise InputError(
                f"The model takes {name} of shape {spec.shape}. "
                f"Received --input-shape: {tuple(shape)}"
            )
        fixed[name] = tf.TensorSpec(spec.shape.merge_with(wanted), spec.dtype, name)
    return fixed


def gives_probabilities(model: keras.Model, output: tf.Tensor) -> bool:
    """Whether a softmax or a sigmoid keeps `output`, the model's traced output, within 0 to 1."""
    if isinstance(model, SlidingWindow):  # Its loop only moves the classifier's outputs around.
        shape = [1, *model.metadata["patch_size"], model.input.shape[-1]]
        once = tf.function(lambda patches: classify(model.patch_model, patches), autograph=False)
        (output,) = once.get_concrete_function(tf.TensorSpec(shape, model.input.dtype)).outputs
    low, high = _bounds(output.op)
    return low >= 0 and high <= 1 + 1e-6


def _bounds(last: tf.Operation) -> Bounds:
    @functools.cache
    def bounds_of(op: tf.Operation) -> Bounds:
        if not op.outputs[0].dtype.is_floating:
            return UNBOUNDED
        if op.type in ("Softmax", "Sigmoid"):
            return 0, 1
        if op.type == "Const":
            values = tf.make_ndarray(op.get_attr("value"))
            return (float(values.min()), float(values.max())) if values.size else UNBOUNDED
        if op.type in KEEP_BOUNDS:
            low, high = bounds_of(op.inputs[op.type == "Split"].op)
            return (min(low, 0), max(high, 0)) if op.type == "Pad" else (low, high)
        if op.type not in ("ConcatV2", "Pack", "Maximum", "AddV2", "Sub", "Mul", "RealDiv"):
            return UNBOUNDED
        # Arithmetic on probabilities occurs in ensembles, and in 1 - p.
        operands = [bounds_of(x.op) for x in op.inputs if x.dtype.is_floating]
        lows, highs = zip(*operands, strict=True)
        if min(lows) < 0 or (op.type == "RealDiv" and lows[1] == 0):
            return UNBOUNDED
        match op.type:
            case "AddV2":
                return sum(lows), sum(highs)
            case "Sub":
                return lows[0] - highs[1], highs[0] - lows[1]
            case "Mul":
                return math.prod(lows), math.prod(highs)
            case "RealDiv":
                return lows[0] / highs[1], highs[0] / lows[1]
        return min(lows), max(highs)

    return bounds_of(last)
