"""The native convolution, on channels-last tensors with kernels of Keras's layout."""

from collections.abc import Callable, Sequence

import tensorflow as tf

Convolve = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def stacks_planes(volumes: tf.Tensor, is_dilated: bool) -> bool:
    """Whether a 3D convolution of `volumes` should run as a 2D one on stacked planes.

    On some CPUs the gradient of Conv3D is a hundred times slower than the same sums as a Conv2D,
    and LiteRT neither accelerates nor quantises CONV_3D. So `convolve` here is only 2D.
    """
    return True


def convolve(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    strides: Sequence[int],
    dilation: Sequence[int],
    padding: str,
) -> tf.Tensor:
    """`padding` is "valid" or TensorFlow's "same". Only one of strides and dilation exceeds 1."""
    padding = padding.upper()
    if max(dilation) == 1:
        return tf.nn.conv2d(inputs, kernel, strides, padding)

    # conv2d is faster and exports as one node, but has no dilated gradient on some CPUs.
    # tf.nn.convolution has one, because it splits the image into undilated phases.
    @tf.custom_gradient
    def forward(*operands: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            with tf.GradientTape() as tape:
                tape.watch(operands)
                outputs = tf.nn.convolution(*operands, padding=padding, dilations=dilation)
            return tape.gradient(outputs, operands, upstream)

        return tf.nn.conv2d(*operands, 1, padding, dilations=dilation), backward

    return forward(tf.convert_to_tensor(inputs), tf.convert_to_tensor(kernel))


def with_fast_gradient(convolve_same: Convolve, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`convolve_same(inputs, kernel)`, which has stride 1, "same" padding and an odd kernel.

    The gradient of the inputs is computed as a forward convolution with the flipped kernel, which
    makes a training step on a CPU a third shorter.
    """
    rank = len(kernel.shape) - 2

    @tf.custom_gradient
    def forward(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(kernel)
            outputs = convolve_same(inputs, kernel)

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.ensure_shape(tf.convert_to_tensor(upstream), outputs.shape)
            flipped = tf.linalg.matrix_transpose(tf.reverse(kernel, list(range(rank))))
            return convolve_same(upstream, flipped), tape.gradient(outputs, kernel, upstream)

        return outputs, backward

    return forward(inputs, tf.convert_to_tensor(kernel))


def as_one_program(function: Callable) -> Callable:
    """JAX would compile each op of an eager call by itself. Keyword arguments are constants."""
    return function
