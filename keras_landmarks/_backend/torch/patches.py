"""Patches and the loops over them, as `tensorflow/patches.py` describes them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import torch
from keras import ops
from torch.utils.checkpoint import checkpoint

from keras_landmarks._backend.patches_layout import Axis, cell_indices
from keras_landmarks._backend.patches_scope import at_present_values

KERNEL_ERRORS = (AssertionError,)


def extract(padded: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
    return padded.flatten(1, -2).index_select(1, _indices(axes, padded.device))


def fold(patches: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
    indices, lengths = _indices(axes, patches.device), [axis.length for axis in axes]
    channels = patches.shape[-1] // math.prod(axis.size for axis in axes)
    summed = patches.new_zeros(len(patches), math.prod(lengths), channels)
    summed.index_add_(1, indices, patches.reshape(len(patches), len(indices), channels))
    return summed.unflatten(1, lengths)


def _indices(axes: Sequence[Axis], device: torch.device) -> torch.Tensor:
    return cell_indices(axes, partial(torch.arange, device=device), torch.reshape)


def map_blocks(
    classify: Callable[[int], torch.Tensor],
    count: int,
    shape: Sequence[int],
    variables: Sequence[keras.Variable],
) -> torch.Tensor:
    classify = at_present_values(classify, variables)
    blocks = [_recomputed(classify, index) for index in range(count)]
    return torch.stack(blocks) if blocks else ops.zeros((0, *shape), "float32")


def attend(
    chunks: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    def mix(chunk: torch.Tensor) -> torch.Tensor:
        return torch.baddbmm(bias, chunk, keys.mT).softmax(-1) @ values

    return torch.stack([_recomputed(mix, chunk) for chunk in chunks])


def _recomputed(function: Callable[[Any], torch.Tensor], argument: Any) -> torch.Tensor:
    """Keeps nothing for the gradient, which calls the function again."""
    if not torch.is_grad_enabled():
        return function(argument)
    return checkpoint(function, argument, use_reentrant=False, preserve_rng_state=False)
