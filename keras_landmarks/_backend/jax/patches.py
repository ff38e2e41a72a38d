"""Patches and the loops over them, as `tensorflow/patches.py` describes them."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import keras

from keras_landmarks._backend.patches_layout import Axis
from keras_landmarks._backend.patches_scope import at_present_values

KERNEL_ERRORS = (jax.errors.JaxRuntimeError,)
# Up to this many cells in a patch, adding shifted slices is faster than a scatter.
FEW_TAPS = 16


@partial(jax.jit, static_argnums=1)
def extract(padded: jax.Array, axes: tuple[Axis, ...]) -> jax.Array:
    patches = jax.custom_jvp(partial(_patch_by_patch, axes=axes))
    patches.defjvps(lambda tangent, *_: _with_fast_transpose(tangent, axes))
    return patches(padded)


@partial(jax.jit, static_argnums=1)
def fold(patches: jax.Array, axes: tuple[Axis, ...]) -> jax.Array:
    channels = patches.shape[-1] // math.prod(axis.size for axis in axes)
    shape = (len(patches), *(axis.length for axis in axes), channels)
    image = jax.ShapeDtypeStruct(shape, patches.dtype)
    return jax.linear_transpose(partial(_with_fast_transpose, axes=axes), image)(patches)[0]


def _with_fast_transpose(padded: jax.Array, axes: Sequence[Axis]) -> jax.Array:
    if math.prod(axis.size for axis in axes) > FEW_TAPS:
        return _patch_by_patch(padded, axes)
    taps = itertools.product(*(map(axis.tap, range(axis.size)) for axis in axes))
    return jnp.concatenate([padded[:, *tap] for tap in taps], -1)


def _patch_by_patch(padded: jax.Array, axes: Sequence[Axis]) -> jax.Array:
    """One gather of whole patches, which XLA copies in runs. A gather of cells is far slower."""
    batch, channels = len(padded), padded.shape[-1]
    # With each axis split into (cells, phases of the dilation), a dilated patch is a plain box.
    spare = [(0, -axis.length % axis.dilation) for axis in axes]
    split = [n for x in axes for n in (-(-x.length // x.dilation), x.dilation)]
    phased = jnp.pad(padded, [(0, 0), *spare, (0, 0)]).reshape(batch, *split, channels)
    box = (*(n for axis in axes for n in (axis.size, 1)), channels)
    grid = jnp.meshgrid(*(jnp.arange(x.patches) * x.stride for x in axes), indexing="ij")
    starts = [n for x, at in zip(axes, grid, strict=True) for n in divmod(at.ravel(), x.dilation)]

    def patches_of(image: jax.Array) -> jax.Array:
        return jax.vmap(lambda start: jax.lax.dynamic_slice(image, (*start, 0), box))(starts)

    return jax.vmap(patches_of)(phased).reshape(batch, *grid[0].shape, math.prod(box))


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


def laid_out_for_loss(scores: jax.Array) -> jax.Array:
    return scores
