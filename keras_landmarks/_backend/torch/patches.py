"""Patches and the loops over them, as `tensorflow/patches.py` describes them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch
from keras import ops
from torch.utils.checkpoint import checkpoint

from keras_landmarks._backend.patches_layout import Axis
from keras_landmarks._backend.patches_scope import at_present_values

KERNEL_ERRORS = (AssertionError,)
# From this many bytes, NumPy asks the kernel for huge pages.
HUGE = 4 * 2**20


def extract(padded: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
    return _Extract.apply(padded, axes)


def fold(patches: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
    return _Fold.apply(patches.unflatten(-1, (*(axis.size for axis in axes), -1)), axes)


class _Linear(torch.autograd.Function):
    """Extracting and folding are each other's gradient, and faster than autograd's own."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: torch.Tensor) -> None:
        ctx.axes = inputs[1]


class _Extract(_Linear):
    @staticmethod
    def forward(padded: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
        view = padded
        for index, axis in enumerate(axes, 1):
            view = view.unfold(index, axis.span, axis.stride)[..., :: axis.dilation]
        view = view.movedim(len(axes) + 1, -1)
        return _empty(view.shape, padded).copy_(view)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _Fold.apply(upstream, ctx.axes), None


class _Fold(_Linear):
    @staticmethod
    def forward(patches: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
        # One axis at a time takes sum(size) additions instead of prod(size), in longer runs.
        for index, axis in enumerate(axes, 1):
            taps = patches.unbind(len(axes) + 1)
            shape = (*taps[0].shape[:index], axis.length, *taps[0].shape[index + 1 :])
            patches = _empty(shape, patches).zero_()
            for offset, tap in enumerate(taps):
                patches[(*[slice(None)] * index, axis.tap(offset))].add_(tap)
        return patches

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _Extract.apply(upstream, ctx.axes), None


def _empty(shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    """In torch's own large tensors, the first touch of each page costs far more than the copy."""
    size = math.prod(shape) * like.element_size()
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    if is_traced or not like.is_cpu or size < HUGE or torch.func.debug_unwrap(like) is not like:
        return like.new_empty(shape)
    memory = torch.from_numpy(np.empty(size, "uint8")).untyped_storage()
    return like.new_empty(0).set_(memory, 0, shape)


def map_blocks(
    classify: Callable[[int], torch.Tensor],
    count: int,
    shape: Sequence[int],
    variables: Sequence[keras.Variable],
) -> torch.Tensor:
    classify = at_present_values(classify, variables)
    blocks = [_recomputed(classify, index) for index in range(count)]
    return torch.stack(blocks) if blocks else ops.zeros((0, *shape), "float32")


def laid_out_for_loss(scores: torch.Tensor) -> torch.Tensor:
    """On any other 2D map, Keras's sparse cross-entropy fails: "grad_input must be contiguous"."""
    return scores.movedim(-1, 1).contiguous().movedim(1, -1)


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
