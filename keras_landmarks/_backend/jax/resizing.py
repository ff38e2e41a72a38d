"""Resizing, as `tensorflow/resizing.py` describes it."""

import jax
import jax.numpy as jnp
import numpy as np


def resize_and_pad(
    images: jax.Array, size: np.ndarray, margins: np.ndarray, fill: float
) -> jax.Array:
    # `jax.image.resize` multiplies by dense matrices, and so reads every pixel for each result.
    resized = _resize_axis(_resize_axis(jnp.asarray(images), 1, size[0]), 2, size[1])
    return jnp.pad(resized, [(0, 0), *margins.tolist(), (0, 0)], constant_values=fill)


def _resize_axis(images: jax.Array, axis: int, size: int) -> jax.Array:
    length = images.shape[axis]
    if size == length:
        return images.astype("float32")
    # In float32, to round as TensorFlow does.
    positions = (np.arange(size, dtype="float32") + 0.5) * np.float32(length / size) - 0.5
    before, after = (
        jnp.take(images, np.maximum(index, 0).astype("int32"), axis, mode="clip").astype("float32")
        for index in (np.floor(positions), np.ceil(positions))
    )
    return before + (after - before) * (positions % 1).reshape(-1, *[1] * (3 - axis))
