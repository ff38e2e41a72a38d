import math

from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Float32Layer, Shape, register


@register
class ZeroIfBlank(Float32Layer):
    """Zeroes the probabilities of each image whose voxels are all alike.

    Such an image holds no object, but to a network it may look like the inside of one.
    """

    def call(self, probabilities: Tensor, images: Tensor) -> Tensor:
        batch, *grid, channels = sizes(images)
        flat = ops.cast(ops.reshape(images, [batch, math.prod(grid) * channels]), "float32")
        varies = ops.any(flat[:, channels:] != flat[:, :-channels], 1)
        return probabilities * ops.reshape(
            ops.cast(varies, "float32"), [batch, *[1] * len(grid), 1]
        )

    def compute_output_shape(self, probabilities_shape: Shape, images_shape: Shape) -> Shape:
        return probabilities_shape
