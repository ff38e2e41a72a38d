"""Convolution and pooling in 2D and 3D, built from ops that LiteRT accelerates.

On some CPUs the gradient of Conv3D is a hundred times slower than the same sums as a Conv2D, and
LiteRT neither accelerates nor quantises CONV_3D.

Pooling is built from slices, because LiteRT has neither 3D pooling nor dilated pooling.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_landmarks._ops.patches import Window, pad
from keras_landmarks._ops.tensors import sizes

Combine = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def convolve(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    *,
    strides: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    padding: str = "valid",
    groups: int = 1,
) -> tf.Tensor:
    """(B, *S, C) with a (*size, C / groups, F) kernel -> (B, *S', F).

    `padding` is "valid", or "same" or "centred", whose margins `Window` defines for each axis.
    """
    axes = np.broadcast(tuple(kernel.shape[:-2]), strides, dilation)
    mode = 0 if padding == "valid" else padding
    windows = [Window(int(size), int(stride), int(rate), mode) for size, stride, rate in axes]
    convolve_group = _convolve_planes if len(windows) == 2 else _convolve_volumes
    if groups == 1:
        return convolve_group(inputs, kernel, windows)
    parts = zip(tf.split(inputs, groups, -1), tf.split(kernel, groups, -1), strict=True)
    return tf.concat([convolve_group(part, weights, windows) for part, weights in parts], -1)


def convolve_for_training(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`convolve` at stride 1 with "same" padding and an odd kernel, with a faster gradient.

    The gradient of the inputs is computed as a forward convolution with the flipped kernel, which
    makes a training step on a CPU a third shorter.
    """
    rank = kernel.shape.rank - 2

    @tf.custom_gradient
    def forward(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(kernel)
            outputs = convolve(inputs, kernel, padding="same")

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.ensure_shape(tf.convert_to_tensor(upstream), outputs.shape)
            flipped = tf.linalg.matrix_transpose(tf.reverse(kernel, list(range(rank))))
            to_inputs = convolve(upstream, flipped, padding="same")
            return to_inputs, tape.gradient(outputs, kernel, upstream)

        return outputs, backward

    return forward(inputs, kernel)


def _convolve_volumes(volumes: tf.Tensor, kernel: tf.Tensor, windows: list[Window]) -> tf.Tensor:
    """Stacks the planes under the kernel's depth taps into the channels of one Conv2D."""
    along, (*_, channels, filters) = windows[0], kernel.shape
    batch, depth, height, width, _ = sizes(volumes)
    # Runtimes pad and slice one row of the last axis at a time, so make that row a whole plane.
    slabs = tf.reshape(volumes, [batch, depth, height * width * channels])
    if along.adds_zeros:
        margins = along.margins(depth)
        slabs, depth = pad(slabs, [margins]), depth + sum(margins)
    starts = depth - (along.span - 1)
    taps = [slabs]
    if along.size > 1 or along.stride > 1:
        offsets = range(0, along.span, along.dilation)
        taps = [slabs[:, offset : offset + starts : along.stride] for offset in offsets]
    cells = tf.concat([tf.reshape(tap, [-1, channels]) for tap in taps], -1)
    planes = tf.reshape(cells, [-1, height, width, along.size * channels])
    stacked = tf.reshape(tf.transpose(kernel, [1, 2, 0, 3, 4]), [*kernel.shape[1:3], -1, filters])
    outputs = _convolve_planes(planes, stacked, windows[1:])
    # _export/tflite/folding.py looks for a Conv2D that is followed directly by this reshape.
    return tf.reshape(outputs, [batch, (starts - 1) // along.stride + 1, *sizes(outputs)[1:]])


def _convolve_planes(planes: tf.Tensor, kernel: tf.Tensor, windows: list[Window]) -> tf.Tensor:
    strides, dilation = [x.stride for x in windows], [x.dilation for x in windows]
    is_strided, is_dilated = max(strides) > 1, max(dilation) > 1
    padding = "VALID"
    if any(window.adds_zeros for window in windows):
        if all(window.pads_as_same for window in windows) and not (is_strided and is_dilated):
            padding = "SAME"
        else:
            lengths = sizes(planes)[1:3]
            planes = pad(planes, [x.margins(n) for x, n in zip(windows, lengths, strict=True)])
    if not is_dilated:
        return tf.nn.conv2d(planes, kernel, strides, padding)
    outputs = _dilated_conv2d(planes, kernel, padding, dilation)
    return outputs[:, :: strides[0], :: strides[1]] if is_strided else outputs


def _dilated_conv2d(
    planes: tf.Tensor, kernel: tf.Tensor, padding: str, dilation: list[int]
) -> tf.Tensor:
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

    return forward(tf.convert_to_tensor(planes), tf.convert_to_tensor(kernel))


def pool(
    inputs: tf.Tensor, combine: Combine, size: Sequence[int], dilation: Sequence[int]
) -> tf.Tensor:
    """Reduces every window of (B, *S, C) with `combine`, such as `tf.maximum` or `tf.add`."""
    for axis, (length, step) in enumerate(zip(size, dilation, strict=True), start=1):
        inputs = _pool_axis(inputs, combine, axis, length, step)
    return inputs


def _pool_axis(inputs: tf.Tensor, combine: Combine, axis: int, size: int, step: int) -> tf.Tensor:
    # A window is two half windows combined, so a global pool costs only log(size) passes.
    if size == 1:
        return inputs
    halves = _pool_axis(inputs, combine, axis, size // 2, step)
    shift = size // 2 * step
    pooled = combine(_trim(halves, axis, 0, shift), _trim(halves, axis, shift, 0))
    if size % 2:
        pooled = combine(_trim(pooled, axis, 0, step), _trim(inputs, axis, (size - 1) * step, 0))
    return pooled


def _trim(tensor: tf.Tensor, axis: int, before: int, after: int) -> tf.Tensor:
    if before == after == 0:
        return tensor
    return tensor[(*[slice(None)] * axis, slice(before, -after or None))]
