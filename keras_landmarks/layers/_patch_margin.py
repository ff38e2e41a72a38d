from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._ops.patches import pad
from keras_landmarks.layers._base import register


@register
class PatchMargin(keras.layers.Layer):
    """Pads so that every pixel has a patch ("same"), or checks that one patch fits ("valid")."""

    def __init__(self, size: Sequence[int], padding: str, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.size = tuple(size)
        self.padding = padding

    def call(self, images: tf.Tensor) -> tf.Tensor:
        if self.padding == "same":
            return pad(images, [((size - 1) // 2, size // 2) for size in self.size])
        problem = f'The image is smaller than the patch, {self.size}. Use padding="same".'
        axes = zip(images.shape[1:-1], self.size, strict=True)
        if any(length is not None and length < size for length, size in axes):
            raise ValueError(f"{problem} Received shape: {images.shape}")
        fits = tf.debugging.Assert(tf.reduce_all(tf.shape(images)[1:-1] >= self.size), [problem])
        with tf.control_dependencies([fits]):
            return tf.identity(images)

    def compute_output_spec(self, images: keras.KerasTensor) -> keras.KerasTensor:
        lengths = [
            length if length is None or self.padding == "valid" else length + size - 1
            for length, size in zip(images.shape[1:-1], self.size, strict=True)
        ]
        return keras.KerasTensor((images.shape[0], *lengths, images.shape[-1]), images.dtype)
