from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.convolution import convolve, convolve_for_training
from keras_landmarks.layers._base import Shape, register
from keras_landmarks.layers._windows import spatial_rank


@register
class PlanarConv(keras.layers.Layer):
    """A 2D or 3D convolution that always runs as a Conv2D, so it trains fast on any CPU.

    Its kernel has the layout of Keras's `Conv2D` or `Conv3D`. With "same" padding, output cell
    `i` lies over input cell `i * strides` for every input size.

    Args:
        filters: Output channels.
        kernel_size, strides, dilation_rate: One integer each, for all axes.
        padding: "same" or "valid".
        use_bias: Whether to add a bias.

    Shapes:
        (B, *S, C) -> (B, *S', filters)

    Example:
        >>> tuple(PlanarConv(8, 3, strides=2)(keras.ops.ones((1, 9, 8, 6, 2))).shape)
        (1, 5, 4, 3, 8)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        *,
        strides: int = 1,
        dilation_rate: int = 1,
        padding: str = "same",
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if padding not in ("same", "valid"):
            raise ValueError(f'padding must be "same" or "valid". Received: {padding!r}')
        if min(filters, kernel_size, strides, dilation_rate) < 1:
            raise ValueError(
                "filters, kernel_size, strides and dilation_rate must be positive. "
                f"Received: {filters}, {kernel_size}, {strides} and {dilation_rate}"
            )
        if strides > 1 and dilation_rate > 1:
            raise ValueError(
                "Only one of strides and dilation_rate may exceed 1. "
                f"Received: {strides} and {dilation_rate}"
            )
        self.filters = filters
        self.kernel_size = kernel_size
        self.strides = strides
        self.dilation_rate = dilation_rate
        self.padding = padding
        self.use_bias = use_bias

    def build(self, input_shape: Shape) -> None:
        window = (self.kernel_size,) * spatial_rank(input_shape)
        self.kernel = self.add_weight(name="kernel", shape=(*window, input_shape[-1], self.filters))
        if self.use_bias:
            self.bias = self.add_weight(name="bias", shape=(self.filters,), initializer="zeros")

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        kernel = ops.convert_to_tensor(self.kernel)
        plain = (self.strides, self.dilation_rate, self.padding) == (1, 1, "same")
        if training and plain and self.kernel_size == 3:
            outputs = convolve_for_training(inputs, kernel)
        else:
            padding = "centred" if self.padding == "same" else "valid"
            outputs = convolve(
                inputs, kernel, strides=self.strides, dilation=self.dilation_rate, padding=padding
            )
        return outputs + ops.convert_to_tensor(self.bias) if self.use_bias else outputs

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        lost = (self.kernel_size - 1) * self.dilation_rate if self.padding == "valid" else 0
        grid = [
            None if size is None else (size - lost - 1) // self.strides + 1
            for size in input_shape[1:-1]
        ]
        return (input_shape[0], *grid, self.filters)
