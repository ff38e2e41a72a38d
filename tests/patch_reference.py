"""Patches, and maps made patch by patch, in plain NumPy."""

import keras
import numpy as np

from tests.backends import BACKEND, to_numpy


def patches_of(images, size, strides=1, dilation=1, padding="valid"):
    """(B, *S, C) -> (B, *grid, *size, C)."""
    lengths = np.array(images.shape[1:-1])
    size, strides, dilation = (np.broadcast_to(x, len(lengths)) for x in (size, strides, dilation))
    span = (size - 1) * dilation + 1
    if padding == "same":
        total = np.maximum((-(-lengths // strides) - 1) * strides + span - lengths, 0)
    else:
        total = 2 * np.broadcast_to(0 if padding == "valid" else padding, len(lengths))
    padded = np.pad(images, [(0, 0), *zip(total // 2, total - total // 2, strict=True), (0, 0)])
    grid = (lengths + total - span) // strides + 1
    patches = [
        padded[(slice(None), *map(slice, cell * strides, cell * strides + span, dilation))]
        for cell in np.ndindex(*grid)
    ]
    return np.stack(patches, 1).reshape(len(images), *grid, *size, -1)


def folded(patches, shape, *arguments):
    """The sum of `patches` over each cell of an image of `shape`."""
    numbers = np.arange(1, np.prod(shape) + 1).reshape(shape)
    cells = patches_of(numbers, *arguments).ravel()
    return np.bincount(cells, np.ravel(patches), numbers.size + 1)[1:].reshape(shape)


def patch_by_patch(classifier, images, padding="same", size=None):
    size = size or classifier.inputs[0].shape[1:-1]
    patches = patches_of(images, size, padding=padding)
    scores = classifier(patches.reshape(-1, *size, images.shape[-1]), training=False)
    return np.reshape(to_numpy(scores), (*patches.shape[: images.ndim - 1], -1))


def randomised(model, rng):
    """Fresh biases are 0 and fresh normalisation does nothing, which would hide mistakes."""
    for weight in model.weights:
        if weight.name in ("bias", "beta", "alpha", "gamma", "moving_mean", "moving_variance"):
            positive = weight.name in ("gamma", "moving_variance")
            weight.assign(rng.uniform(*((0.5, 1.5) if positive else (-0.3, 0.3)), weight.shape))
    return model


def classifier(shape, *layers, dtype="float32"):
    model = keras.Sequential([keras.Input(shape, dtype=dtype), *layers])
    return randomised(model, np.random.default_rng(0))


def stored_metadata(runtimes, folder):
    """The metadata of each form that `every_runtime` wrote."""
    if BACKEND == "tensorflow":
        return [runtime.metadata for runtime in runtimes.values()]
    return [keras.saving.load_model(folder / "model.keras").metadata]
