from numbers import Integral
from typing import Any

import keras

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Shape, register
from keras_landmarks.layers.planar_conv import PlanarConv

BOTTLENECK_EXPANSION = 4


@register
class ResidualBlock(keras.layers.Layer):
    """`relu(shortcut(x) + branch(x))` in 2D or 3D. The branch ends without an activation.

    Args:
        filters: The number of output channels. A bottleneck uses a quarter as many inside.
        strides: The stride of the first convolution of size 3, and of the shortcut.
        bottleneck: Whether to use convolutions of size 1, 3 and 1 instead of 3 and 3.
        projection: Whether the shortcut has a convolution of size 1. By default it has one if
            the block has a stride or changes the number of channels.
        padding: "same", or "valid", which crops the shortcut to the branch.

    Shapes:
        (B, *S, C) -> (B, *S', filters)

    Example:
        >>> tuple(ResidualBlock(16, strides=2)(keras.ops.ones((1, 8, 6, 4, 3))).shape)
        (1, 4, 3, 2, 16)
    """

    def __init__(
        self,
        filters: int,
        *,
        strides: int = 1,
        bottleneck: bool = False,
        projection: bool | None = None,
        padding: str = "same",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not all(isinstance(value, Integral) for value in (filters, strides)):
            raise ValueError(
                f"filters and strides are one integer each. Received: {filters} and {strides}"
            )
        self.filters = filters = int(filters)
        self.strides = strides = int(strides)
        self.bottleneck = bottleneck
        self.projection = projection
        self.padding = padding
        inner = max(filters // BOTTLENECK_EXPANSION, 1)
        steps = (
            [(inner, 1, 1), (inner, 3, strides), (filters, 1, 1)]
            if bottleneck
            else [(filters, 3, strides), (filters, 3, 1)]
        )
        # Saved files find weights by the names of these attributes and of the shortcut's.
        self.convolutions = [self._convolution(*step) for step in steps]
        self.normalizations = [self._normalization() for _ in steps]

    def _convolution(self, filters: int, size: int, strides: int) -> PlanarConv:
        return PlanarConv(
            filters,
            size,
            strides=strides,
            padding=self.padding,
            use_bias=False,
            dtype=self.dtype_policy,
        )

    def _normalization(self) -> keras.layers.Layer:
        # A low momentum lets the moving statistics keep up with the weights in a short training.
        return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, dtype=self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        shape = input_shape
        for convolution, normalization in zip(self.convolutions, self.normalizations, strict=True):
            convolution.build(shape)
            shape = convolution.compute_output_shape(shape)
            normalization.build(shape)
        widens = input_shape[-1] != self.filters
        if self.projection is False and widens:
            raise ValueError(
                f"Without a projection the input needs {self.filters} channels. "
                f"Received shape: {input_shape}"
            )
        self.projects = (widens or self.strides > 1) if self.projection is None else self.projection
        if self.projects:
            self.shortcut_convolution = self._convolution(self.filters, 1, 1)
            self.shortcut_convolution.build(input_shape)
            self.shortcut_normalization = self._normalization()
            self.shortcut_normalization.build(shape)

    @property
    def margin(self) -> int:
        """The input cell that the first output cell lies over, on each axis."""
        if self.padding == "same":
            return 0
        return 1 if self.bottleneck else 1 + self.strides

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        branch = inputs
        for index, convolution in enumerate(self.convolutions):
            branch = convolution(keras.ops.relu(branch) if index else branch)
            branch = self.normalizations[index](branch, training=training)
        shortcut = inputs
        if self.margin or self.strides > 1:
            cells = [
                slice(self.margin, self.margin + (size - 1) * self.strides + 1, self.strides)
                for size in sizes(branch)[1:-1]
            ]
            shortcut = inputs[(slice(None), *cells)]
        if self.projects:
            shortcut = self.shortcut_convolution(shortcut)
            shortcut = self.shortcut_normalization(shortcut, training=training)
        return keras.ops.relu(shortcut + branch)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        for convolution in self.convolutions:
            input_shape = convolution.compute_output_shape(input_shape)
        return input_shape
