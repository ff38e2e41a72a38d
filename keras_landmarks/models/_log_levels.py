"""How the networks of the pixels task take raw intensities."""

from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import ArrayLike

from keras_landmarks._ops.intensity_levels import MOST_OVER_WHITE
from keras_landmarks.models._rescaling import rescaling


def log_levels(images: Any, intensity_range: ArrayLike, floor: float = 1.0) -> Any:
    """After the logarithm, an edge has the same contrast however dim the image is.

    `intensity_range` is one (black, white), or one for each channel. Levels below `floor`, of 255,
    are amplified no further.
    """
    low, high = np.array(intensity_range, float).T
    scale, offset = 255 / (high - low), -low * 255 / (high - low)
    levels = layers.ReLU(max_value=255.0 * MOST_OVER_WHITE)(rescaling(scale, offset)(images))
    return layers.Rescaling(1.0, -3.0)(keras.ops.log(levels + floor))


def mostly_edges(shape: tuple[int, ...], dtype: Any = None) -> Any:
    """Contrast is a far weaker signal than brightness, so most filters start with a zero mean."""
    kernel = keras.initializers.HeNormal()(shape, dtype)
    plain, edges = keras.ops.split(kernel, [shape[-1] // 4], axis=-1)
    edges -= keras.ops.mean(edges, axis=(0, 1), keepdims=True)
    return keras.ops.concatenate([plain / 2, edges * 4], axis=-1)
