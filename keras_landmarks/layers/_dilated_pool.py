import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.convolution import pool
from keras_landmarks.layers._base import Shape, register
from keras_landmarks.layers._dilated_conv import shrunk


@register
class DilatedPool(keras.layers.Layer):
    """The pooling of dense models: the "max" or "mean" of every unpadded window, in 2D or 3D."""

    def __init__(
        self, reduction: str, size: Sequence[int], dilation_rate: Sequence[int], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.reduction = reduction
        self.size = tuple(size)
        self.dilation_rate = tuple(dilation_rate)

    def call(self, inputs: Tensor) -> Tensor:
        inputs = ops.cast(inputs, self.compute_dtype)
        window = {"size": tuple(self.size), "dilation": tuple(self.dilation_rate)}
        if self.reduction == "max":
            return pool(inputs, combine=ops.maximum, **window)
        # Dividing first keeps a sum within float16's range.
        return pool(inputs / math.prod(self.size), combine=ops.add, **window)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*shrunk(input_shape, self.size, self.dilation_rate), input_shape[-1])
