import keras
from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Shape, register


@register
class UpsampleOnto(keras.layers.Layer):
    """Upsamples a half-size feature map and adds it to a skip connection, of odd sizes too."""

    def call(self, coarse: Tensor, skip: Tensor) -> Tensor:
        for axis, size in enumerate(sizes(skip)[1:-1], start=1):
            coarse = primitives.gather(coarse, ops.arange(size, dtype="int32") // 2, axis)
        return skip + coarse

    def compute_output_shape(self, coarse_shape: Shape, skip_shape: Shape) -> Shape:
        return skip_shape
