"""Decides whether an output holds probabilities, from the ops that compute it, not from samples."""

import functools
import math

import keras
import tensorflow as tf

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
