"""Converts a patch classifier to its dense form, and checks the result on random images."""

import itertools
from collections.abc import Sequence

import keras
import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.layers._windows import PerAxis
from keras_landmarks.models._dense.convert import ADVICE, convert_graph
from keras_landmarks.models._dense.dense_map import DenseMap, Traced, as_floats
from keras_landmarks.models._dense.pixel_model import (
    PixelModel,
    classify,
    describe,
    padded_images,
    patch_input,
    range_for,
)

# Odd and unequal, so that a leftover stride or two swapped axes change the result.
POSITIONS = (3, 5, 3)
# Above rounding errors (a GPU's float32 products keep 10 bits), far below a misplaced cell's.
TOLERANCE = 2e-3
HALF_PRECISION_TOLERANCE = 5e-2


def to_fully_convolutional(
    patch_model: keras.Model,
    *,
    padding: str = "same",
    patch_size: PerAxis | None = None,
    input_range: str | Sequence[float] | None = None,
) -> keras.Model:
    """Converts a patch classifier into a model that classifies every pixel exactly, in one pass.

    Strides become dilations, so neighbouring patches share computation. The result has its own copy
    of the weights, can be trained further, and is checked against the classifier on random images.

    Args:
        patch_model: A Sequential or functional model, nested or not, from a 2D or 3D patch to one
            vector.
        padding: "same" adds `(size - 1) // 2` zeros before the image and the rest after, so that
            every pixel gets an answer. "valid" uses only the patches inside the image.
        patch_size: Needed only if the classifier's input leaves its size open.
        input_range: The values that the classifier expects for black and for white. It changes no
            result. It is kept in `metadata`, for code that reads image files for the model.

    Shapes:
        images (B, *S, C) -> (B, *S, classes); for "valid", (B, *(S - size + 1), classes)

    Raises:
        ValueError: If there is no exact dense form. It names the layer; use `SlidingWindow`.

    Example:
        >>> from keras import layers
        >>> classifier = keras.Sequential([
        ...     keras.Input((9, 9, 3)), layers.Conv2D(4, 3), layers.MaxPooling2D(),
        ...     layers.Flatten(), layers.Dense(2, "softmax"),
        ... ])
        >>> tuple(to_fully_convolutional(classifier)(np.zeros((1, 40, 30, 3))).shape)
        (1, 40, 30, 2)
    """
    patches = patch_input(patch_model, patch_size)
    images, padded = padded_images(patches, padding)
    *size, channels = patches.shape[1:]
    metadata = describe(size, padding, range_for(patch_model, input_range))
    sample = keras.ops.convert_to_tensor(random_images(tuple(size), channels, patches.dtype))
    classify(patch_model, sample)

    cells = np.array(size)
    source = DenseMap(padded, cells, step=np.ones_like(cells), spare=np.zeros_like(cells))
    (scores,) = keras.tree.flatten(convert_graph(patch_model, [Traced(sample, source)]))
    dense = PixelModel(
        images,
        scores.map.gathered().trimmed().tensor,
        name=f"dense_{patch_model.name}",
        metadata=metadata,
    )
    check_on_probe(dense, patch_model)
    return dense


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
    found = as_floats(dense(images, training=False))
    grid = np.subtract(padded.shape[1:-1], size) + 1

    half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in dense.layers)
    tolerance = HALF_PRECISION_TOLERANCE if half else TOLERANCE

    # The corners, and a run of neighbours in the middle.
    corners = itertools.product(*[(0, count - 1) for count in grid])
    starts = [*corners, *(np.array(list(np.ndindex(*positions))) + (grid - positions) // 2)]
    for image, dense_map in zip(padded, found, strict=True):
        patches = np.stack([image[tuple(map(slice, at, np.add(at, size)))] for at in starts])
        expected = as_floats(classify(patch_model, patches)).reshape(len(starts), -1)
        allowed = tolerance * np.abs(expected).max(initial=1e-3, where=np.isfinite(expected))
        if dense_map.shape[:-1] != tuple(grid) or not np.allclose(
            dense_map[tuple(np.transpose(starts))], expected, 0, allowed, equal_nan=True
        ):
            raise InputError(
                f"The dense form of {patch_model.name!r} differs from it on a probe image, so one "
                f"of its layers depends on more than its own window. {ADVICE}"
            )
