"""Reads the labels and sample weights of a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives

HOW_TO_PAD = (
    "Pad them with NaN to one shape: an unlabelled point is NaN in its own place, "
    "and an absent object is a row of NaN."
)


def stack_lists(labels: Any, *, pad: bool) -> Any:
    """Joins labels that come as one array for each example, which Keras would take for outputs.

    With `pad`, an example with fewer rows than the others gets rows of NaN.
    """
    if not isinstance(labels, Mapping):
        return labels
    stacked = dict(labels)
    for key, value in labels.items():
        if _is_ragged(value):
            stacked[key] = _stack(key, value.to_list(), pad)
        elif isinstance(value, list | tuple) or getattr(value, "dtype", None) is np.dtype(object):
            stacked[key] = _stack(key, value, pad)
    return stacked


def dense_labels(labels: Any, *, pad: bool) -> dict[str, Tensor]:
    """The labels of one step as tensors. With `pad`, TensorFlow's ragged ones get rows of NaN."""
    if not isinstance(labels, Mapping):
        raise ValueError(
            "A batch is (inputs, labels), with labels in a dictionary keyed like the "
            f"outputs. Received labels of type {type(labels).__name__}"
        )
    dense = dict(labels)
    for key, value in labels.items():
        if _is_ragged(value) and pad and None not in value.shape[2:]:
            dense[key] = ops.cast(value, "float32").to_tensor(np.nan)
        elif _is_ragged(value) or isinstance(value, list | tuple):
            raise ValueError(f"The labels {key!r} are ragged, or a list. {HOW_TO_PAD}")
    return dense


def example_weights(sample_weight: Any) -> Tensor | None:
    """float32 (B,). Keras repeats an array of weights under each key of the labels."""
    given = [x for x in keras.tree.flatten(sample_weight) if x is not None]
    if not given:
        return None
    if any(tuple(x.shape[1:]) not in ((), (1,)) or not len(x.shape) for x in given):
        raise ValueError(
            "sample_weight is one number for each example. To leave out a single point, label it "
            f"NaN. Received shapes: {[tuple(x.shape) for x in given]}"
        )
    weights, *copies = (ops.reshape(ops.cast(x, "float32"), [-1]) for x in given)
    for copy in copies:
        problem = "sample_weight must be the same for every key of the labels."
        weights = primitives.checked(weights, weights == copy, problem)
    return weights


def _is_ragged(value: Any) -> bool:
    return hasattr(value, "ragged_rank")


def _stack(key: str, examples: Sequence[Any], pad: bool) -> np.ndarray:
    problem = f"The labels {key!r} differ in shape between examples or rows. {HOW_TO_PAD}"
    try:
        arrays = [
            np.asarray(ops.convert_to_numpy(x) if ops.is_tensor(x) else x, "float32")
            for x in examples
        ]
    except ValueError as error:
        raise ValueError(problem) from error
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    # An example without rows may be a plain `[]`.
    row_shapes = {array.shape[1:] for array in arrays if array.size}
    if not pad or len(row_shapes) != 1 or not all(array.ndim for array in arrays):
        raise ValueError(f"{problem} Received shapes: {sorted({x.shape for x in arrays})}")
    padded = np.full((len(arrays), max(map(len, arrays)), *row_shapes.pop()), np.nan, "float32")
    for rows, array in zip(padded, arrays, strict=True):
        if array.size:
            rows[: len(array)] = array
    return padded
