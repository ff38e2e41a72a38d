import keras
import tensorflow as tf

from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Shape, register


@register
class UpsampleOnto(keras.layers.Layer):
    """Upsamples a half-size feature map and adds it to a skip connection, of odd sizes too."""

    def call(self, coarse: tf.Tensor, skip: tf.Tensor) -> tf.Tensor:
        for axis, size in enumerate(sizes(skip)[1:-1], start=1):
            coarse = tf.gather(coarse, tf.range(size) // 2, axis=axis)
        return skip + coarse

    def compute_output_shape(self, coarse_shape: Shape, skip_shape: Shape) -> Shape:
        return skip_shape
