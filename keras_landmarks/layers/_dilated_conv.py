from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.convolution import convolve
from keras_landmarks.layers._base import Shape, register
from keras_landmarks.layers._windows import PerAxis, checked, per_axis, spatial_rank


def shrunk(input_shape: Shape, size: PerAxis, dilation_rate: PerAxis) -> Shape:
    """(B, *S') after an unpadded, unstrided window."""
    rank = spatial_rank(input_shape)
    axes = zip(
        per_axis("kernel_size", size, rank),
        per_axis("dilation_rate", dilation_rate, rank),
        strict=True,
    )
    spans = tuple((taps - 1) * step + 1 for taps, step in axes)
    grid = [
        None if length is None else length - span + 1
        for length, span in zip(input_shape[1:-1], spans, strict=True)
    ]
    if any(count is not None and count < 1 for count in grid):
        raise ValueError(
            f"A window that spans {spans} is larger than the input. Received shape: {input_shape}"
        )
    return (input_shape[0], *grid)


@register
class DilatedConv(keras.layers.Layer):
    """The convolution of dense models: unpadded, unstrided, 2D or 3D, builtin in LiteRT.

    Its kernel has the layout of Keras's `Conv2D` and `Conv3D`, or of `DepthwiseConv2D`.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis,
        *,
        dilation_rate: PerAxis = 1,
        groups: int = 1,
        depthwise: bool = False,
        use_bias: bool = True,
        activation: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = checked("kernel_size", kernel_size)
        self.dilation_rate = checked("dilation_rate", dilation_rate)
        self.groups = groups
        self.depthwise = depthwise
        self.use_bias = use_bias
        self.activation = keras.activations.get(activation)

    def build(self, input_shape: Any) -> None:
        size = per_axis("kernel_size", self.kernel_size, spatial_rank(input_shape))
        channels = input_shape[-1]
        if self.depthwise:
            shape = (*size, channels, self.filters // channels)
        else:
            shape = (*size, channels // self.groups, self.filters)
        self.kernel = self.add_weight(name="kernel", shape=shape)
        if self.use_bias:
            self.bias = self.add_weight(name="bias", shape=(self.filters,), initializer="zeros")

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        inputs = ops.cast(inputs, self.compute_dtype)
        kernel = ops.convert_to_tensor(self.kernel)
        dilation = per_axis("dilation_rate", self.dilation_rate, len(inputs.shape) - 2)
        if self.depthwise:
            outputs = ops.depthwise_conv(inputs, kernel, 1, "valid", "channels_last", dilation)
        else:
            outputs = convolve(inputs, kernel, dilation=dilation, groups=self.groups)
        if self.use_bias:
            outputs = ops.add(outputs, self.bias)
        return self.activation(outputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*shrunk(input_shape, self.kernel_size, self.dilation_rate), self.filters)
