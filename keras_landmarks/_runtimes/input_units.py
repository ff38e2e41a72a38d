"""Infers a float model's input range from its first layers, and checks data against a range."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._input_range import INPUT_RANGE, STORED_VALUES, states_units
from keras_landmarks._internals import graph_nodes, has_graph
from keras_landmarks._runtimes.metadata import Described, float_image
from keras_landmarks.layers._patch_margin import PatchMargin
from keras_landmarks.models._dense.cell_wise import SHAPE_ERRORS
from keras_landmarks.models.sliding_window import SlidingWindow

#: What 8-bit values are divided by to bring them to 0..1 or to -1..1.
BYTE_DIVISORS = (255, 127.5)
#: A layer that divides by more than this, or subtracts more, expects a file's raw integer values.
RAW_DIVISOR, RAW_MEAN = 10, 16
LEVELS = (0, 100, 200)
FREE_SIDE = 32
#: At most this share of pixels, such as hot pixels or overshoot, may be a whole span out of range.
MOST_OUTSIDE = 0.01


def with_range(metadata: Mapping[str, Any], inputs: Described, stated: list[float]) -> Any:
    others = {key: x for key, x in metadata.items() if key not in (INPUT_RANGE, STORED_VALUES)}
    if not float_image(inputs) or states_units(others):
        raise InputError(
            "--input-range is for a model that takes one image as floats, and does not scale a "
            "file's values itself. Leave it out."
        )
    return others | {INPUT_RANGE: stated}


def evident_units(model: keras.Model) -> dict[str, Any]:
    """Returns the range metadata that a first layer like `Rescaling(1 / 255)` implies, or {}."""
    for node in _first_steps(model):
        if node is None or not (line := _as_line(node)):
            break
        slope, zero = line
        if any(np.allclose(slope * divisor, 1, atol=0.02) for divisor in BYTE_DIVISORS):
            return {INPUT_RANGE: [0.0, 255.0]}
        if (slope * RAW_DIVISOR < 1).all() or (zero > RAW_MEAN).all():
            return {STORED_VALUES: True}
        # This matches 2x - 1, or normalising by ImageNet's mean and standard deviation.
        if (slope > 1.9).all() and np.allclose(zero, 0.5, atol=0.1):
            return {INPUT_RANGE: [0.0, 1.0]}
        if not (np.allclose(slope, 1, atol=0.02) and np.allclose(zero, 0)):
            break
    return {}


def _first_steps(model: keras.Model) -> Iterator[Any]:
    """Yields the nodes that the image passes through, also in nested models. None marks a fork."""
    model = model.patch_model if isinstance(model, SlidingWindow) else model
    if not has_graph(model):
        yield None
        return
    nodes, tensor = graph_nodes(model), max(model.inputs, key=lambda x: len(x.shape))
    while readers := [node for node in nodes if any(x is tensor for x in node.input_tensors)]:
        node = readers[0]
        if len(readers) > 1 or len(node.input_tensors) > 1 or len(node.outputs) > 1:
            yield None
        elif isinstance(node.operation, keras.Model):
            yield from _first_steps(node.operation)
        elif not isinstance(node.operation, PatchMargin):
            yield node
        tensor = node.outputs[0]


def _as_line(node: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """If the node is affine, returns each channel's slope and the input value that it maps to 0.

    The node is run on constant images, so this also works for a `Lambda` or a user's own layer.
    """
    operation, (source,), (result,) = node.operation, node.input_tensors, node.outputs
    is_learnt = getattr(operation, "weights", []) and not isinstance(
        operation, keras.layers.Normalization
    )
    if is_learnt or len(source.shape) < 4 or len(result.shape) != len(source.shape):
        return None
    shape = [1, *(size or FREE_SIDE for size in source.shape[1:])]
    answers = []
    for level in LEVELS:
        flat = keras.ops.full(shape, level, source.dtype)
        args, kwargs = node.arguments.fill_in({id(source): flat})
        try:
            found = keras.ops.cast(operation(*args, **kwargs), "float32")[0]
            answers.append(np.array(found[tuple(size // 2 for size in found.shape[:-1])]))
        except SHAPE_ERRORS:
            return None
    black, grey, white = answers
    slope = (white - black) / LEVELS[-1]
    if not ((slope > 0).all() and np.allclose(grey - black, slope * LEVELS[1], 0.02, 0)):
        return None
    return slope, -black / slope


def in_range(image: np.ndarray, expected: Sequence[float], source: str) -> np.ndarray:
    """8-bit pixels are scaled to the model's range. Other values have to be in it already."""
    black, white = expected
    span = white - black
    if image.dtype == np.uint8:
        return black + image * np.float32(span / 255)
    if np.mean((image < black - span) | (image > white + span)) > MOST_OUTSIDE:
        raise _misfit([image], expected, source)
    return image


def refuse_narrower(images: list[np.ndarray], expected: Sequence[float], source: str) -> None:
    """Refuses data like 0 to 1 for a model of 0 to 255: int8 would then clip every real image."""
    spread = max(x.max() for x in images) - min(x.min() for x in images)
    if 0 < spread * 100 < expected[1] - expected[0] and max(x.max() for x in images) < 3:
        raise _misfit(images, expected, source)


def _misfit(images: list[np.ndarray], expected: Sequence[float], source: str) -> InputError:
    return InputError(
        f"{source} has values from {min(x.min() for x in images):g} to "
        f"{max(x.max() for x in images):g}, but the model expects {expected[0]:g} to "
        f"{expected[1]:g}. Scale the data, or state another --input-range."
    )
