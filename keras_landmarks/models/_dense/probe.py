"""Checks a dense model by comparing it with the patch classifier on random images."""

import itertools

import keras
import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.models._dense.convert import ADVICE
from keras_landmarks.models._dense.pixel_model import classify

# Odd and unequal, so that a leftover stride or two swapped axes change the result.
POSITIONS = (3, 5, 3)
# Above rounding errors (a GPU's float32 products keep 10 bits), far below a misplaced cell's.
TOLERANCE = 2e-3
HALF_PRECISION_TOLERANCE = 5e-2


def random_images(size: tuple[int, ...], channels: int, dtype: str) -> np.ndarray:
    """Two images, up to 1 and up to 255. A classifier's output is flat on the wrong range."""
    pixels = np.random.default_rng(0).random((2, *size, channels))
    pixels[1] *= 255
    pixels[0] *= 1 if "float" in dtype else 32
    return pixels.astype(dtype)


def check_on_probe(dense: keras.Model, patch_model: keras.Model) -> None:
    size, padding = dense.metadata["patch_size"], dense.metadata["padding"]
    positions = POSITIONS[: len(size)]
    shape = tuple(np.add(size, positions) - 1)
    images = random_images(shape, dense.input.shape[-1], dense.input.dtype)
    padded = images
    if padding == "same":
        padded = np.pad(images, [(0, 0), *[((n - 1) // 2, n // 2) for n in size], (0, 0)])
    found = np.array(keras.ops.cast(dense(images, training=False), "float32"))
    grid = np.subtract(padded.shape[1:-1], size) + 1

    half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in dense.layers)
    tolerance = HALF_PRECISION_TOLERANCE if half else TOLERANCE

    # The corners, and a run of neighbours in the middle.
    corners = itertools.product(*[(0, count - 1) for count in grid])
    starts = [*corners, *(np.array(list(np.ndindex(*positions))) + (grid - positions) // 2)]
    for image, dense_map in zip(padded, found, strict=True):
        patches = np.stack([image[tuple(map(slice, at, np.add(at, size)))] for at in starts])
        scores = keras.ops.cast(classify(patch_model, patches), "float32")
        expected = np.reshape(scores, (len(starts), -1))
        allowed = tolerance * np.abs(expected).max(initial=1e-3, where=np.isfinite(expected))
        if dense_map.shape[:-1] != tuple(grid) or not np.allclose(
            dense_map[tuple(np.transpose(starts))], expected, 0, allowed, equal_nan=True
        ):
            raise InputError(
                f"The dense form of {patch_model.name!r} differs from it on a probe image, so one "
                f"of its layers depends on more than its own window. {ADVICE}"
            )
