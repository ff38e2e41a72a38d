"""Unpadded, unstrided pooling with a size and a dilation for each axis.

It is built from slices, because LiteRT has neither 3D pooling nor dilated pooling.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

Combine = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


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
