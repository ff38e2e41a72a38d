from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Shape, register


@register
class PadToMultiple(keras.layers.Layer):
    """Repeats the last voxel of each spatial axis, up to a size that `multiple` divides."""

    def __init__(self, multiple: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.multiple = multiple

    def call(self, images: Tensor) -> Tensor:
        for axis, size in enumerate(sizes(images)[1:-1], start=1):
            places = ops.arange(self._padded(size), dtype="int32")
            images = primitives.gather(images, ops.minimum(places, size - 1), axis)
        return images

    def compute_output_spec(self, images: Any) -> keras.KerasTensor:
        batch, *grid, channels = images.shape
        shape: Shape = (batch, *(size and self._padded(size) for size in grid), channels)
        return keras.KerasTensor(shape, images.dtype)

    def _padded(self, size: Any) -> Any:
        return (size + self.multiple - 1) // self.multiple * self.multiple
