"""The search of a scan, as `tensorflow/scans.py` describes it."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from keras_landmarks._backend import scans_eager
from keras_landmarks._backend.scans_eager import (
    cond,
    map_examples,
    map_rows,
    mixed_seed,
    new_seed,
    shape_vector,
    to_sizes,
)

__all__ = [
    "cond",
    "map_examples",
    "map_rows",
    "new_seed",
    "shape_vector",
    "to_sizes",
]

#: Volumes whose sides round up to the same multiples of this share their compiled steps.
SIZE_STEP = 64

_layer_calls: weakref.WeakKeyDictionary[keras.Layer, Callable] = weakref.WeakKeyDictionary()


def fori_loop(start: int, stop: jax.Array, body: Callable, state: Any) -> Any:
    # This is the first place where a search needs a value in Python.
    if isinstance(stop, jax.core.Tracer):
        raise ValueError(
            "ScanLandmarker cannot run under `jax.jit`, because a scan's voxel spacing decides "
            "the sizes of its working volumes. Call it as it is: it compiles its own steps."
        )
    return scans_eager.fori_loop(start, stop, body, state)


def compiled(function: Callable) -> Callable:
    def run(tensors: list, constants: tuple, structure: Any) -> Any:
        leaves = [c if t is None else t for t, c in zip(tensors, constants, strict=True)]
        arguments, options = structure.unflatten(leaves)
        # By default a GPU multiplies matrices with ten bits, which is too few for coordinates.
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    run.__name__ = function.__name__
    jitted = jax.jit(run, static_argnums=(1, 2))

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        leaves, structure = jax.tree.flatten((arguments, options))
        tensors = [x if isinstance(x, jax.Array | np.ndarray) else None for x in leaves]
        constants = tuple(x if t is None else None for x, t in zip(leaves, tensors, strict=True))
        return jitted(tensors, constants, structure)

    return call


def call_layer(layer: keras.Layer, inputs: Any, *, training: bool) -> Any:
    if layer not in _layer_calls:
        call = functools.partial(_stateless_call, weakref.ref(layer))
        _layer_calls[layer] = jax.jit(call, static_argnums=2)
    # Freezing a layer moves its variables between the groups, and so compiles the call anew.
    groups = layer.trainable_variables, layer.non_trainable_variables
    values = [[variable.value for variable in group] for group in groups]
    outputs, updates, losses = _layer_calls[layer](values, inputs, training)
    for index, value in updates.items():
        groups[1][index].assign(value)
    for loss in losses:
        layer.add_loss(loss)
    return outputs


def _stateless_call(reference: weakref.ref, values: list, inputs: Any, training: bool) -> tuple:
    layer: Any = reference()
    state = layer.non_trainable_variables
    mapping = zip(layer.trainable_variables + state, values[0] + values[1], strict=True)
    with keras.StatelessScope(list(mapping), collect_losses=True) as scope:
        outputs = layer(inputs, training=training)
    latest = [scope.get_current_value(variable) for variable in state]
    updates = {index: x for index, x in enumerate(latest) if x is not values[1][index]}
    return outputs, updates, scope.losses


def spare_room(size: int) -> int:
    return -size % SIZE_STEP


def kth_largest(values: jax.Array, k: jax.Array) -> jax.Array:
    """Finds the result's bits one by one. XLA sorts slowly, and its `top_k` needs a fixed k."""
    sign = np.uint32(1 << 31)
    bits = jax.lax.bitcast_convert_type(values, "uint32")
    ordered = jnp.where(bits >= sign, ~bits, bits | sign)

    def try_bit(index: jax.Array, found: jax.Array) -> jax.Array:
        trial = found | (sign >> index.astype("uint32"))
        return jnp.where(jnp.sum(ordered >= trial) >= k, trial, found)

    found = jax.lax.fori_loop(0, 32, try_bit, np.uint32(0))
    return jax.lax.bitcast_convert_type(jnp.where(found >= sign, found ^ sign, ~found), "float32")


def cumsum_from_end(values: jax.Array, axis: int) -> jax.Array:
    return jax.lax.cumsum(values, axis, reverse=True)


def random_key(seed: int, number: int) -> jax.Array:
    return jax.random.key(mixed_seed(seed, number))


def uniform(key: jax.Array, shape: Sequence[int], low: float, high: float) -> jax.Array:
    return jax.random.uniform(key, shape, "float32", low, high)


def normal(key: jax.Array, shape: Sequence[int]) -> jax.Array:
    return jax.random.normal(key, shape, "float32")


def choice(key: jax.Array, count: int, weights: jax.Array) -> jax.Array:
    return jax.random.categorical(key, jnp.log(weights), shape=(count,)).astype("int32")
