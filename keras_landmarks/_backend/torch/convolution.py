"""The native convolution, as `tensorflow/convolution.py` describes it."""

from collections.abc import Callable, Sequence

import torch

from keras_landmarks._backend import convolution_stock
from keras_landmarks._backend.convolution_stock import with_fast_gradient

__all__ = ["as_one_program", "convolve", "stacks_planes", "with_fast_gradient"]


def stacks_planes(volumes: torch.Tensor, is_dilated: bool) -> bool:
    """On a CPU, torch's own 3D convolution is the faster one, unless it is dilated."""
    return is_dilated and volumes.is_cpu


def convolve(
    inputs: torch.Tensor,
    kernel: torch.Tensor,
    strides: Sequence[int],
    dilation: Sequence[int],
    padding: str,
) -> torch.Tensor:
    # torch guesses the layout from the strides. Where an axis has length 1, Keras leaves them
    # ambiguous, and the gradient fails with "must be contiguous".
    kernel = kernel.movedim(-1, 0).clone(memory_format=torch.contiguous_format).movedim(0, -1)
    return convolution_stock.convolve(inputs, kernel, strides, dilation, padding)


def as_one_program(function: Callable) -> Callable:
    return function
