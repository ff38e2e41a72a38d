"""Extracts patches, sums them back, and applies a function to the patch at every position."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._backend import patches as backend
from keras_landmarks._backend.patches_layout import Axis
from keras_landmarks._ops.tensors import sizes

Length: TypeAlias = int | Tensor


@dataclass(frozen=True)
class Window:
    """How patches, or the positions of a kernel, are laid out along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    #: The number of zeros at each end, or a rule. "same" is TensorFlow's, whose margins depend on
    #: the length. "centred" always adds `span - 1` zeros, so output i lies over input i * stride.
    padding: int | str = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def adds_zeros(self) -> bool:
        return self.span > 1 if isinstance(self.padding, str) else self.padding > 0

    @property
    def pads_as_same(self) -> bool:
        """The two rules agree at stride 1, and at stride 2 if the span is even."""
        agrees = self.padding == "centred" and self.stride <= 2 - self.span % 2
        return agrees or self.padding == "same"

    def margins(self, length: Length) -> tuple[Length, Length]:
        if not isinstance(self.padding, str):
            return self.padding, self.padding
        is_fixed = self.stride == 1 or self.padding == "centred"
        last_stride = 1 if is_fixed else (length - 1) % self.stride + 1
        total = _not_negative(self.span - last_stride)
        return total // 2, total - total // 2

    def count(self, length: Length) -> Length:
        """How many patches an axis of this length has."""
        return _not_negative((length + sum(self.margins(length)) - self.span) // self.stride + 1)

    def length(self, count: Length) -> Length:
        """The default length of an axis with this many patches. With strides, others fit too."""
        if isinstance(self.padding, str):
            return count * self.stride
        return (count - 1) * self.stride + self.span - 2 * self.padding


def extract(inputs: Tensor, windows: Sequence[Window]) -> Tensor:
    """(B, *S, C) -> (B, *grid, prod(size) * C)."""
    batch, *lengths, channels = sizes(inputs)
    margins, axes = _layout(lengths, windows)
    if any(window.padding for window in windows):
        inputs = pad(inputs, margins)
    shape = [batch, *(axis.patches for axis in axes), patch_cells(windows) * channels]
    return ops.reshape(backend.extract(inputs, axes), shape)


def fold(patches: Tensor, windows: Sequence[Window], lengths: Sequence[Length]) -> Tensor:
    """(B, *grid, prod(size) * C) -> (B, *lengths, C): the sum of all patches over each cell."""
    batch, *found_grid, features = sizes(patches)
    margins, axes = _layout(lengths, windows)
    grid = [axis.patches for axis in axes]
    if not all(isinstance(count, int) for count in (*grid, *found_grid)):
        # A grid of another shape would be scrambled. Unlike an assertion, this fails in LiteRT too.
        patches = ops.broadcast_to(patches, [batch, *grid, features])
    summed = backend.fold(patches, axes)
    shape = [batch, *lengths, features // patch_cells(windows)]
    if any(window.padding for window in windows):
        summed = ops.slice(summed, [0, *(before for before, _ in margins), 0], shape)
    return ops.reshape(summed, shape)


def fold_mean(patches: Tensor, windows: Sequence[Window], lengths: Sequence[Length]) -> Tensor:
    """Like `fold`, but averages. A cell that no patch covers is 0."""
    ones = ops.ones([1, *sizes(patches)[1:-1], patch_cells(windows)], patches.dtype)
    return fold(patches, windows, lengths) / ops.maximum(fold(ones, windows, lengths), 1)


def pad(inputs: Tensor, margins: Sequence[tuple[Length, Length]]) -> Tensor:
    """Adds zeros before and after each spatial axis of (B, *S, C)."""
    dtype = keras.backend.standardize_dtype(inputs.dtype)
    # LiteRT cannot pad unsigned integers.
    signed = ops.cast(inputs, "int32") if dtype.startswith("uint") else inputs
    return ops.cast(ops.pad(signed, [(0, 0), *margins, (0, 0)]), dtype)


def patch_cells(windows: Sequence[Window]) -> int:
    return math.prod(window.size for window in windows)


def _layout(
    lengths: Sequence[Length], windows: Sequence[Window]
) -> tuple[list[tuple[Length, Length]], tuple[Axis, ...]]:
    """Each axis's margins, and its patches once those are added."""
    pairs = list(zip(lengths, windows, strict=True))
    margins = [window.margins(length) for length, window in pairs]
    return margins, tuple(
        Axis(
            length + sum(margin), window.count(length), window.size, window.stride, window.dilation
        )
        for (length, window), margin in zip(pairs, margins, strict=True)
    )


def _not_negative(length: Length) -> Length:
    return max(length, 0) if isinstance(length, int) else ops.maximum(length, 0)


def slide(
    classify: Callable[[Tensor], Tensor],
    images: Tensor,
    patch_size: Sequence[int],
    block: Sequence[int],
    classes: int,
    variables: Sequence[keras.Variable],
) -> Tensor:
    """(B, *S, C) -> (B, *(S - patch_size + 1), classes).

    `classify` takes the (1, *(block + patch_size - 1), C) region under a block of positions, and
    gives float32 scores (prod(block), classes) by reading `variables`. All blocks have one shape,
    so the loop is static.
    """
    batch, *lengths, channels = sizes(images)
    positions = [length - size + 1 for length, size in zip(lengths, patch_size, strict=True)]
    grid = [(count + side - 1) // side for count, side in zip(positions, block, strict=True)]
    filled = [count * side for count, side in zip(grid, block, strict=True)]
    spare = [(0, whole - count) for whole, count in zip(filled, positions, strict=True)]
    images = pad(images, spare)
    region = [1, *(side + size - 1 for side, size in zip(block, patch_size, strict=True)), channels]

    def classify_block(index: Tensor) -> Tensor:
        start = [0]
        for count, side in zip(grid[::-1], block[::-1], strict=True):
            start.insert(0, index % count * side)
            index = index // count
        return classify(ops.reshape(ops.slice(images, [index, *start], region), region))

    scores = (math.prod(block), classes)
    blocks = backend.map_blocks(classify_block, batch * math.prod(grid), scores, variables)
    blocks = ops.reshape(blocks, [batch, *grid, math.prod(scores)])
    whole = fold(blocks, [Window(side, stride=side) for side in block], filled)
    return whole[(slice(None), *(slice(count) for count in positions))]
