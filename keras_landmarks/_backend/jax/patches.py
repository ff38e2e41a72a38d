"""Patches and the loops over them, as `tensorflow/patches.py` describes them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import keras

from keras_landmarks._backend.patches_layout import Axis, cell_indices
from keras_landmarks._backend.patches_scope import at_present_values

KERNEL_ERRORS = (jax.errors.JaxRuntimeError,)


@partial(jax.jit, static_argnums=1)
def extract(padded: jax.Array, axes: tuple[Axis, ...]) -> jax.Array:
    batch, *lengths, channels = padded.shape
    cells = padded.reshape(batch, math.prod(lengths), channels)
    return jnp.take(cells, cell_indices(axes, jnp.arange, jnp.reshape), 1, mode="clip")


@partial(jax.jit, static_argnums=1)
def fold(patches: jax.Array, axes: tuple[Axis, ...]) -> jax.Array:
    channels = patches.shape[-1] // math.prod(axis.size for axis in axes)
    shape = (len(patches), *(axis.length for axis in axes), channels)
    transposed = jax.linear_transpose(
        lambda padded: extract(padded, axes).reshape(patches.shape),
        jax.ShapeDtypeStruct(shape, patches.dtype),
    )
    return transposed(patches)[0]


def map_blocks(
    classify: Callable[[jax.Array], jax.Array],
    count: int,
    shape: Sequence[int],
    variables: Sequence[keras.Variable],
) -> jax.Array:
    return jax.lax.map(jax.checkpoint(at_present_values(classify, variables)), jnp.arange(count))


@jax.jit
def attend(chunks: jax.Array, keys: jax.Array, values: jax.Array, bias: jax.Array) -> jax.Array:
    @jax.checkpoint
    def mix(chunk: jax.Array) -> jax.Array:
        return jax.nn.softmax(jnp.einsum("bqf,bkf->bqk", chunk, keys) + bias) @ values

    return jax.lax.map(mix, chunks)
