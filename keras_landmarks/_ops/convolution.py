"""Convolution and pooling in 2D and 3D, built from ops that LiteRT accelerates.

A 3D convolution runs as a 2D one on stacked planes wherever the backend finds that faster.

Pooling is built from slices, because LiteRT has neither 3D pooling nor dilated pooling.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, convolution
from keras_landmarks._ops.patches import Window, pad
from keras_landmarks._ops.tensors import sizes

Combine = Callable[[Tensor, Tensor], Tensor]


def convolve(
    inputs: Tensor,
    kernel: Tensor,
    *,
    strides: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    padding: str = "valid",
    groups: int = 1,
) -> Tensor:
    """(B, *S, C) with a (*size, C / groups, F) kernel -> (B, *S', F).

    `padding` is "valid", or "same" or "centred", whose margins `Window` defines for each axis.
    """
    axes = np.broadcast(tuple(kernel.shape[:-2]), strides, dilation)
    mode = 0 if padding == "valid" else padding
    windows = tuple(Window(int(size), int(stride), int(rate), mode) for size, stride, rate in axes)
    is_dilated = any(window.dilation > 1 for window in windows)
    stacks = len(windows) == 3 and convolution.stacks_planes(inputs, is_dilated)
    convolve_group = partial(_convolve_stacked if stacks else _convolve_natively, windows=windows)
    if groups == 1:
        return convolve_group(inputs, kernel)
    parts = zip(ops.split(inputs, groups, -1), ops.split(kernel, groups, -1), strict=True)
    return ops.concatenate([convolve_group(part, weights) for part, weights in parts], -1)


def convolve_for_training(inputs: Tensor, kernel: Tensor) -> Tensor:
    """`convolve` at stride 1 with "same" padding and an odd kernel, with a faster gradient."""
    return convolution.with_fast_gradient(partial(convolve, padding="same"), inputs, kernel)


@convolution.as_one_program
def _convolve_stacked(volumes: Tensor, kernel: Tensor, *, windows: Sequence[Window]) -> Tensor:
    """Stacks the planes under the kernel's depth taps into the channels of one Conv2D."""
    along, (*_, channels, filters) = windows[0], kernel.shape
    batch, depth, height, width, _ = sizes(volumes)
    # Runtimes pad and slice one row of the last axis at a time, so make that row a whole plane.
    slabs = ops.reshape(volumes, [batch, depth, height * width * channels])
    if along.adds_zeros:
        margins = along.margins(depth)
        slabs, depth = pad(slabs, [margins]), depth + sum(margins)
    starts = depth - (along.span - 1)
    taps = [slabs]
    if along.size > 1 or along.stride > 1:
        offsets = range(0, along.span, along.dilation)
        taps = [slabs[:, offset : offset + starts : along.stride] for offset in offsets]
    cells = ops.concatenate([ops.reshape(tap, [-1, channels]) for tap in taps], -1)
    planes = ops.reshape(cells, [-1, height, width, along.size * channels])
    stacked = ops.reshape(ops.transpose(kernel, [1, 2, 0, 3, 4]), [*kernel.shape[1:3], -1, filters])
    outputs = _convolve_natively(planes, stacked, windows=windows[1:])
    # _export/tflite/folding.py looks for a Conv2D that is followed directly by this reshape.
    return ops.reshape(outputs, [batch, (starts - 1) // along.stride + 1, *sizes(outputs)[1:]])


@convolution.as_one_program
def _convolve_natively(inputs: Tensor, kernel: Tensor, *, windows: Sequence[Window]) -> Tensor:
    strides, dilation = [x.stride for x in windows], [x.dilation for x in windows]
    is_strided_and_dilated = max(strides) > 1 and max(dilation) > 1
    padding = "valid"
    if any(window.adds_zeros for window in windows):
        if all(window.pads_as_same for window in windows) and not is_strided_and_dilated:
            padding = "same"
        else:
            lengths = sizes(inputs)[1:-1]
            inputs = pad(inputs, [x.margins(n) for x, n in zip(windows, lengths, strict=True)])
    if not is_strided_and_dilated:
        return convolution.convolve(inputs, kernel, strides, dilation, padding)
    outputs = convolution.convolve(inputs, kernel, [1] * len(windows), dilation, padding)
    return outputs[(slice(None), *(slice(None, None, stride) for stride in strides))]


@convolution.as_one_program
def pool(
    inputs: Tensor, *, combine: Combine, size: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """Reduces every window of (B, *S, C) with `combine`, such as `ops.maximum` or `ops.add`."""
    for axis, (length, step) in enumerate(zip(size, dilation, strict=True), start=1):
        inputs = _pool_axis(inputs, combine, axis, length, step)
    return inputs


def _pool_axis(inputs: Tensor, combine: Combine, axis: int, size: int, step: int) -> Tensor:
    # A window is two half windows combined, so a global pool costs only log(size) passes.
    if size == 1:
        return inputs
    halves = _pool_axis(inputs, combine, axis, size // 2, step)
    shift = size // 2 * step
    pooled = combine(_trim(halves, axis, 0, shift), _trim(halves, axis, shift, 0))
    if size % 2:
        pooled = combine(_trim(pooled, axis, 0, step), _trim(inputs, axis, (size - 1) * step, 0))
    return pooled


def _trim(tensor: Tensor, axis: int, before: int, after: int) -> Tensor:
    if before == after == 0:
        return tensor
    return tensor[(*[slice(None)] * axis, slice(before, -after or None))]
