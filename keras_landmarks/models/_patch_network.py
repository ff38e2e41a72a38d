"""The patch classifier that the pixels task trains."""

from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import ArrayLike

from keras_landmarks._ops.intensity_levels import MOST_OVER_WHITE
from keras_landmarks.layers.fully_conv_head import FullyConvHead
from keras_landmarks.models._rescaling import rescaling

#: On an image larger than a patch, the network classifies every fourth patch along each axis.
STRIDE = 4
#: Each further convolution at the coarsest level makes the patch 2 * STRIDE larger.
SMALLEST_PATCH = 23


def patch_network(
    num_classes: int,
    *,
    patch_size: int,
    width: int,
    intensity_range: ArrayLike,
    dtype: str,
    channels: int = 3,
) -> keras.Model:
    """Raw (B, H, W, C) -> logits, one vector for a patch, and a grid for a larger image.

    `intensity_range` is one (black, white), or one for each channel.
    """
    low, high = np.array(intensity_range, float).T
    images = keras.Input((None, None, channels), dtype=dtype)
    scale, offset = 255 / (high - low), -low * 255 / (high - low)
    levels = rescaling(scale, offset)(images)
    levels = layers.ReLU(max_value=255.0 * MOST_OVER_WHITE)(levels)
    # After the logarithm, an edge has the same contrast however dim the image is.
    features = layers.Rescaling(1.0, -3.0)(keras.ops.log(levels + 1.0))
    coarse = width * 3 // 2
    steps = [(width, 2), (width, 1), (width, 1), (coarse, 2)]
    steps += [(coarse, 1)] * ((patch_size - SMALLEST_PATCH) // (2 * STRIDE))
    for index, (filters, strides) in enumerate(steps):
        start = "he_normal" if index else _mostly_edges
        convolution = layers.Conv2D(
            filters,
            3,
            strides,
            data_format="channels_last",
            activation="relu",
            kernel_initializer=start,
        )
        features = convolution(features)
    logits = FullyConvHead(num_classes, 3, hidden_units=[2 * width], name="classes")(features)
    return keras.Model(images, logits, name="patch_network")


def _mostly_edges(shape: tuple[int, ...], dtype: Any = None) -> Any:
    """Contrast is a far weaker signal than brightness, so most filters start with a zero mean."""
    kernel = keras.initializers.HeNormal()(shape, dtype)
    plain, edges = keras.ops.split(kernel, [shape[-1] // 4], axis=-1)
    edges -= keras.ops.mean(edges, axis=(0, 1), keepdims=True)
    return keras.ops.concatenate([plain / 2, edges * 4], axis=-1)
