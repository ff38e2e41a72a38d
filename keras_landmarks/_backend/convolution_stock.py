"""The parts of `convolution` for which JAX and PyTorch need nothing of their own."""

from collections.abc import Callable, Sequence

from keras import ops

from keras_landmarks._backend import Tensor


def convolve(
    inputs: Tensor, kernel: Tensor, strides: Sequence[int], dilation: Sequence[int], padding: str
) -> Tensor:
    return ops.conv(inputs, kernel, tuple(strides), padding, "channels_last", tuple(dilation))


def with_fast_gradient(convolve_same: Callable, inputs: Tensor, kernel: Tensor) -> Tensor:
    return convolve_same(inputs, kernel)
