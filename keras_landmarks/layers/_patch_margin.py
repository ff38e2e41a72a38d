from collections.abc import Sequence
from typing import Any

import keras

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._ops.patches import pad
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import register


@register
class PatchMargin(keras.layers.Layer):
    """Pads so that every pixel has a patch ("same"), or checks that one patch fits ("valid")."""

    def __init__(self, size: Sequence[int], padding: str, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.size = tuple(size)
        self.padding = padding

    def call(self, images: Tensor) -> Tensor:
        if self.padding == "same":
            return pad(images, [((size - 1) // 2, size // 2) for size in self.size])
        problem = f'The image is smaller than the patch, {self.size}. Use padding="same".'
        for length, size in zip(sizes(images)[1:-1], self.size, strict=True):
            if not isinstance(length, int):
                images = primitives.checked(images, length >= size, problem)
            elif length < size:
                raise ValueError(f"{problem} Received shape: {tuple(images.shape)}")
        return images

    def compute_output_spec(self, images: keras.KerasTensor) -> keras.KerasTensor:
        lengths = [
            length if length is None or self.padding == "valid" else length + size - 1
            for length, size in zip(images.shape[1:-1], self.size, strict=True)
        ]
        return keras.KerasTensor((images.shape[0], *lengths, images.shape[-1]), images.dtype)
