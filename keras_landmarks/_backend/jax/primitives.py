"""Small operations, as `tensorflow/primitives.py` describes them."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np


def gather(values: jax.Array, indices: jax.Array, axis: int = 0) -> jax.Array:
    values, indices, axis = jnp.asarray(values), jnp.asarray(indices), axis % np.ndim(values)
    # From empty values, `take` loses the shape of the indices.
    shape = (*values.shape[:axis], *indices.shape, *values.shape[axis + 1 :])
    return jnp.take(values, indices, axis, mode="clip").reshape(shape)


def gather_nd(values: jax.Array, indices: jax.Array) -> jax.Array:
    return jnp.asarray(values)[tuple(jnp.moveaxis(jnp.asarray(indices), -1, 0))]


def argmax(values: jax.Array, axis: int) -> jax.Array:
    return jnp.argmax(values, axis).astype("int32")


def candidates(mask: jax.Array) -> jax.Array:
    return jnp.arange(mask.size, dtype="int32")


def checked(tensor: jax.Array, condition: jax.Array, problem: str) -> jax.Array:
    if not isinstance(condition, jax.core.Tracer) and not np.all(condition):
        raise ValueError(problem)
    return tensor


def map_rows(row: Callable[[jax.Array], jax.Array], count: int, shape: Sequence) -> jax.Array:
    if count == 1:
        return jnp.reshape(row(jnp.int32(0)), (1, *shape))
    return jax.lax.map(lambda index: jnp.reshape(row(index), shape), jnp.arange(count))


def replica_count() -> int:
    """A sharded computation sees the whole batch."""
    return 1


def batch_total(values: jax.Array) -> jax.Array:
    return jax.lax.stop_gradient(jnp.sum(values))
