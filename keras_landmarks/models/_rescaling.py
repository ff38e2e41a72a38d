"""Keeps Keras's `Rescaling` channels-last, whatever the global `image_data_format` is.

The layer has no `data_format`. At each call it reads the global one, and under "channels_first"
moves a scale with one axis onto the image's rows. It leaves a scale with three axes alone.
"""

import keras
import numpy as np

from keras_landmarks._internals import graph_nodes, has_graph


def rescaling(scale: np.ndarray, offset: np.ndarray) -> keras.Layer:
    """`scale` and `offset` are numbers, or have one for each channel."""
    return keras.layers.Rescaling(_on_last_axis(scale), offset.tolist())


def keep_channels_last(model: keras.Model) -> None:
    """Reshapes the scales of the `Rescaling` layers in a loaded or converted model."""
    for node in graph_nodes(model):
        layer = node.operation
        if has_graph(layer):
            keep_channels_last(layer)
        elif isinstance(layer, keras.layers.Rescaling) and np.ndim(layer.scale) == 1:
            shape = node.input_tensors[0].shape
            if len(shape) > 3 and len(layer.scale) in (1, shape[-1]):
                layer.scale = _on_last_axis(np.array(layer.scale))


def _on_last_axis(scale: np.ndarray) -> float | list:
    return (scale.reshape(1, 1, -1) if scale.ndim == 1 else scale).tolist()
