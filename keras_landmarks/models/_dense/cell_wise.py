"""Dense forms of layers that treat each cell alone, such as activations, normalisation and merges.

Such layers are recognised by a test on random numbers, not by a list, so users' own qualify too.
"""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_landmarks._backend import Tensor, patches, primitives
from keras_landmarks.layers._cell_wise import CellWise
from keras_landmarks.models._dense.dense_map import Call, DenseMap, NoDenseForm, as_floats, dtype_of

# Keras's layers and the backend's kernels report a wrong shape in all of these ways.
SHAPE_ERRORS: tuple[type[Exception], ...] = (ValueError, TypeError, IndexError, RuntimeError)
SHAPE_ERRORS += patches.KERNEL_ERRORS


def cell_wise(call: Call) -> DenseMap:
    maps = [traced.map.gathered() for traced in call.inputs]
    first = maps[0]
    for other in maps[1:]:
        if (other.cells != first.cells).any():
            raise NoDenseForm("spreads a summary of the whole patch over the patch's cells")
        if ((other.step != first.step) & (first.cells > 1)).any():
            raise NoDenseForm("merges branches whose strides differ")
    if any((other.spare != first.spare).any() for other in maps):
        maps = [other.trimmed() for other in maps]

    tensors = [other.tensor for other in maps]
    if _treats_cells_alone(call):
        return replace(maps[0], tensor=_apply_twin(call, tensors)[0])
    takes_a_vector = len(maps) == 1 and call.inputs[0].sample.ndim == call.result.ndim == 2
    if takes_a_vector and isinstance(call.operation, layers.Layer):
        twin = _twin(call)
        tensor = CellWise(twin, call.result.shape[-1], dtype=twin.dtype_policy)(tensors[0])
        twin.set_weights(call.operation.get_weights())
        return replace(maps[0], tensor=tensor)
    raise NoDenseForm("treats a cell by its place in the patch, or by the patch's other cells")


def _treats_cells_alone(call: Call) -> bool:
    """Whether a copy gives each cell the same result among different neighbours, and alone."""
    rng = np.random.default_rng(0)
    samples = [traced.sample for traced in call.inputs]
    if any(sample.shape[:-1] != call.result.shape[:-1] for sample in samples):
        return False
    inputs = [_scrambled(sample, rng) for sample in samples]
    expected = _cells(call.run(inputs))
    rank = len(call.inputs[0].map.cells)
    tolerance = 2e-2 if dtype_of(call.result) in ("float16", "bfloat16") else 1e-4
    try:
        free = [
            keras.KerasTensor((None,) * (1 + rank) + (x.shape[-1],), dtype_of(x)) for x in inputs
        ]
        _, twin = _apply_twin(call, free)
        for grid in [(1, 7, 5, 3), (1, 1, 1, 1)]:
            picks = rng.integers(len(expected), size=grid[: 1 + rank], dtype="int32")
            found = call.run([primitives.gather(_cells(x), picks) for x in inputs], twin)
            found, wanted = as_floats(found), as_floats(primitives.gather(expected, picks))
            if found.shape != wanted.shape or not np.allclose(
                found, wanted, tolerance, tolerance, equal_nan=True
            ):
                return False
    except SHAPE_ERRORS:
        return False
    return True


def _scrambled(sample: Tensor, rng: np.random.Generator) -> Tensor:
    """Random numbers of both signs. Integers stay as they are, since they may be indices."""
    if not keras.backend.is_float_dtype(dtype_of(sample)):
        return sample
    return ops.cast(rng.normal(1, 2, tuple(sample.shape)), dtype_of(sample))


def _cells(tensor: Tensor) -> Tensor:
    return ops.reshape(tensor, [-1, tensor.shape[-1]])


def _apply_twin(call: Call, tensors: list[Any]) -> tuple[Any, Any]:
    """A copy of the operation with the same weights: (its symbolic output, the copy)."""
    twin = _twin(call)
    output = call.run(tensors, twin)
    if isinstance(twin, layers.Layer):
        twin.set_weights(call.operation.get_weights())
        if isinstance(twin, layers.Normalization):
            twin.finalize_state()
    return output, twin


def _twin(call: Call) -> Any:
    operation = call.operation
    if isinstance(operation, layers.Lambda):  # Its config would lose the function's globals.
        return layers.Lambda(
            operation.function, arguments=operation.arguments, dtype=operation.dtype_policy
        )
    config = operation.get_config()
    config.pop("name", None)
    # The channel axis has a different index in a feature map than in a vector.
    if np.ravel(config.get("axis", [])).tolist() == [call.result.ndim - 1]:
        config["axis"] = -1
    if isinstance(operation, layers.Activation):
        config["activation"] = operation.activation
    if config.get("noise_shape") is not None:
        config["noise_shape"] = None
    return type(operation).from_config(config)
