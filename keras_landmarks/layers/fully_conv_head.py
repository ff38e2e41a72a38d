from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_landmarks._backend import Tensor
from keras_landmarks.layers._base import Shape, register
from keras_landmarks.layers._dilated_conv import DilatedConv
from keras_landmarks.layers._windows import PerAxis, checked


@register
class FullyConvHead(keras.layers.Layer):
    """`Flatten` and a stack of `Dense` layers, applied to every window of a 2D or 3D map.

    Once the layer is built, `set_weights` also accepts those `Dense` layers' weights unchanged.

    Args:
        units: The units of the last `Dense`.
        kernel_size: The spatial size of the feature map that was flattened.
        hidden_units: The units of each `Dense` before the last.
        dilation_rate: The step between the window's cells: the product of the removed strides.
        activation: The activation of the last `Dense`. A softmax is taken within each cell.
        hidden_activation: The activation of the other `Dense` layers.
        use_bias: Whether the `Dense` layers have biases.

    Shapes:
        (B, *S, C) -> (B, *(S - (kernel_size - 1) * dilation_rate), units)

    Example:
        >>> stack = [keras.layers.Flatten(), keras.layers.Dense(8, "relu"), keras.layers.Dense(2)]
        >>> classifier = keras.Sequential([keras.Input((3, 3, 4)), *stack])
        >>> head = FullyConvHead(2, 3, hidden_units=[8])
        >>> head.build((None, None, None, 4))
        >>> head.set_weights(classifier.get_weights())
        >>> tuple(head(keras.ops.ones((1, 10, 12, 4))).shape)
        (1, 8, 10, 2)
    """

    def __init__(
        self,
        units: int,
        kernel_size: PerAxis,
        *,
        hidden_units: Sequence[int] = (),
        dilation_rate: PerAxis = 1,
        activation: Any = None,
        hidden_activation: Any = "relu",
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        widths = [int(width) for width in (*hidden_units, units)]
        if min(widths) < 1:
            raise ValueError(
                f"units and hidden_units must be positive. Received: {units} and {hidden_units}"
            )
        self.units = widths[-1]
        self.kernel_size = checked("kernel_size", kernel_size)
        self.hidden_units = tuple(widths[:-1])
        self.dilation_rate = checked("dilation_rate", dilation_rate)
        self.activation = keras.activations.get(activation)
        self.hidden_activation = keras.activations.get(hidden_activation)
        self.use_bias = use_bias
        self.convolutions = [
            DilatedConv(
                width,
                1 if index else kernel_size,
                dilation_rate=1 if index else dilation_rate,
                activation=hidden_activation if index < len(hidden_units) else activation,
                use_bias=use_bias,
                dtype=self.dtype_policy,
            )
            for index, width in enumerate(widths)
        ]

    def build(self, input_shape: Shape) -> None:
        for convolution in self.convolutions:
            convolution.build(input_shape)
            input_shape = convolution.compute_output_shape(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        for convolution in self.convolutions:
            inputs = convolution(inputs)
        return inputs

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        weights = list(weights)
        for index, (given, own) in enumerate(zip(weights, self.weights, strict=False)):
            # Flatten orders its values like a kernel, (*size, channel), so a reshape is enough.
            if np.shape(given) == (np.prod(own.shape[:-1]), own.shape[-1]):
                weights[index] = np.reshape(given, own.shape)
        super().set_weights(weights)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*self.convolutions[0].compute_output_shape(input_shape)[:-1], self.units)
