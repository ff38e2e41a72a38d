"""NMS, as `tensorflow/nms.py` describes it. Eager calls are compiled too, once for each shape."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import keras

from keras_landmarks._backend import nms_xla
from keras_landmarks._backend.jax import primitives
from keras_landmarks._backend.nms_problem import Job, Named

# XLA shares a gather from this many bytes among the CPU's threads. For this few indices, waking
# them takes longer than reading one index after another.
SHARED_FROM_BYTES, FEW_INDICES = 2**19, 64


@partial(jax.jit, static_argnums=0)
def suppress(job: Job, inputs: Sequence[jax.Array], thresholds: Named) -> Named:
    return nms_xla.suppress(job, inputs, thresholds, jax.lax.population_count)


def can_skip_keras(value: Any) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


def call_directly(layer: keras.Layer, *inputs: jax.Array) -> Named:
    return layer.call(*inputs)


def gather(values: jax.Array, indices: jax.Array, axis: int = 0) -> jax.Array:
    is_sparse = 0 < indices.size <= FEW_INDICES and 4 * values.size >= SHARED_FROM_BYTES
    if not (is_sparse and indices.ndim == 2 and jax.default_backend() == "cpu"):
        return primitives.gather(values, indices, axis)
    options = {"axis": axis, "keepdims": False, "allow_negative_indices": False}
    rows = jax.lax.map(partial(jax.lax.dynamic_index_in_dim, values, **options), indices.ravel())
    return jnp.moveaxis(rows.reshape(*indices.shape, *rows.shape[1:]), (0, 1), (axis, axis + 1))


def split(values: jax.Array, sizes: Sequence[int], axis: int = 0) -> Sequence[jax.Array]:
    return jax.lax.split(values, sizes, axis)
