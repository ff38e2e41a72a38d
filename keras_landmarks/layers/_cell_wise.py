from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Shape, register


@register
class CellWise(keras.layers.Wrapper):
    """Applies a layer on vectors, (B, C) -> (B, F), to each cell: (B, *S, C) -> (B, *S, F)."""

    def __init__(self, layer: keras.layers.Layer, units: int, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.units = units

    def build(self, input_shape: Shape) -> None:
        self.layer(keras.KerasTensor((None, input_shape[-1]), self.compute_dtype))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        *cells, channels = sizes(inputs)
        outputs = self.layer(ops.reshape(inputs, [-1, channels]), training=training)
        return ops.reshape(outputs, [*cells, self.units])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)
