"""2D and 3D convolution, both through Conv2D.

On some CPUs Conv3D's gradient is a hundred times slower than the same sums as a Conv2D, and
LiteRT neither accelerates nor quantises CONV_3D.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from keras_landmarks._ops.shapes import sizes


def convolve(
    inputs: tf.Tensor, kernel: tf.Tensor, *, stride: int, dilation: int, padding: str
) -> tf.Tensor:
    """(B, *S, C) with a (*size, C, F) kernel of equal sides -> (B, *S', F).

    "same" pads by the kernel's reach whatever the input's size, so output cell i always lies
    over input cell i * stride. TensorFlow's own rule shifts with the parity of the size.
    """
    reach = (kernel.shape[0] - 1) * dilation if padding == "same" else 0
    margin = [reach // 2, reach - reach // 2]
    if inputs.shape.rank == 4:
        return _convolve_planes(inputs, kernel, stride, dilation, margin)

    size, channels, filters = kernel.shape[0], kernel.shape[3], kernel.shape[4]
    batch, depth, height, width, _ = sizes(inputs)
    # Runtimes pad and slice one row of the last axis at a time, so that axis is a whole plane.
    slabs = tf.reshape(inputs, [batch, depth, height * width * channels])
    if reach:
        slabs = tf.pad(slabs, [[0, 0], margin, [0, 0]])
    starts = depth + reach - (size - 1) * dilation
    taps = [slabs[:, tap * dilation : tap * dilation + starts : stride] for tap in range(size)]
    cells = tf.concat([tf.reshape(tap, [-1, channels]) for tap in taps], -1)
    planes = tf.reshape(cells, [-1, height, width, size * channels])
    stacked = tf.reshape(tf.transpose(kernel, [1, 2, 0, 3, 4]), [size, size, -1, filters])
    outputs = _convolve_planes(planes, stacked, stride, dilation, margin)
    return tf.reshape(outputs, [batch, (starts - 1) // stride + 1, *sizes(outputs)[1:]])


def convolve_for_training(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`convolve` at stride 1 with "same" padding and an odd kernel, with a faster gradient.

    The inputs' gradient is a forward convolution by the mirrored kernel, which on CPUs takes a
    third off a training step.
    """
    rank = kernel.shape.rank - 2
    plain = functools.partial(convolve, stride=1, dilation=1, padding="same")

    @tf.custom_gradient
    def forward(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(kernel)
            outputs = plain(inputs, kernel)

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.ensure_shape(tf.convert_to_tensor(upstream), outputs.shape)
            mirrored = tf.linalg.matrix_transpose(tf.reverse(kernel, list(range(rank))))
            return plain(upstream, mirrored), tape.gradient(outputs, kernel, upstream)

        return outputs, backward

    return forward(inputs, kernel)


def _convolve_planes(
    planes: tf.Tensor, kernel: tf.Tensor, stride: int, dilation: int, margin: list[int]
) -> tf.Tensor:
    # TensorFlow's rule is also ours at stride 2, if the kernel is even.
    if dilation == 1 and any(margin) and stride <= 1 + margin[1] - margin[0]:
        return tf.nn.conv2d(planes, kernel, stride, "SAME")
    if any(margin):
        planes = tf.pad(planes, [[0, 0], margin, margin, [0, 0]])
    # A dilated conv2d has no gradient on some CPUs; this form has one on all.
    return tf.nn.convolution(planes, kernel, stride, "VALID", dilations=dilation)
