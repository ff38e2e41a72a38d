"""The patch classifier that the pixels task trains."""

import keras
from keras import layers
from numpy.typing import ArrayLike

from keras_landmarks.layers.fully_conv_head import FullyConvHead
from keras_landmarks.models._log_levels import log_levels, mostly_edges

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
    images = keras.Input((None, None, channels), dtype=dtype)
    features = log_levels(images, intensity_range)
    coarse = width * 3 // 2
    steps = [(width, 2), (width, 1), (width, 1), (coarse, 2)]
    steps += [(coarse, 1)] * ((patch_size - SMALLEST_PATCH) // (2 * STRIDE))
    for index, (filters, strides) in enumerate(steps):
        start = "he_normal" if index else mostly_edges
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
