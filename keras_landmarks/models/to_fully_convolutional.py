from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks.layers._windows import PerAxis
from keras_landmarks.models._dense.call import Traced
from keras_landmarks.models._dense.convert import convert_graph
from keras_landmarks.models._dense.dense_map import DenseMap
from keras_landmarks.models._dense.pixel_model import (
    PixelModel,
    classify,
    describe,
    padded_images,
    patch_input,
    range_for,
)
from keras_landmarks.models._dense.probe import check_on_probe, random_images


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
        >>> to_fully_convolutional(classifier)(np.zeros((1, 40, 30, 3))).shape
        TensorShape([1, 40, 30, 2])
    """
    patches = patch_input(patch_model, patch_size)
    images, padded = padded_images(patches, padding)
    *size, channels = patches.shape[1:]
    metadata = describe(size, padding, range_for(patch_model, input_range))
    sample = tf.constant(random_images(tuple(size), channels, patches.dtype))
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
