"""Extracts patches, sums them back, and applies a function to the patch at every position."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from keras_landmarks._ops.tensors import sizes

Length: TypeAlias = int | tf.Tensor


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


def extract(inputs: tf.Tensor, windows: Sequence[Window]) -> tf.Tensor:
    """(B, *S, C) -> (B, *grid, prod(size) * C)."""
    batch, *lengths, channels = sizes(inputs)
    margins, padded, grid = _layout(lengths, windows)
    if any(window.padding for window in windows):
        inputs = pad(inputs, margins)
    cells = tf.reshape(inputs, [batch, math.prod(padded), channels])
    patches = tf.gather(cells, _cell_indices(padded, grid, windows), axis=1)
    return tf.reshape(patches, [batch, *grid, patch_cells(windows) * channels])


def fold(patches: tf.Tensor, windows: Sequence[Window], lengths: Sequence[Length]) -> tf.Tensor:
    """(B, *grid, prod(size) * C) -> (B, *lengths, C): the sum of all patches over each cell."""
    batch, *found_grid, features = sizes(patches)
    channels = features // patch_cells(windows)
    margins, padded, grid = _layout(lengths, windows)
    if not all(isinstance(count, int) for count in (*grid, *found_grid)):
        # A grid of another shape would be scrambled. Unlike an assertion, this fails in LiteRT too.
        patches = tf.broadcast_to(patches, [batch, *grid, features])
    cells = math.prod(padded)
    indices = _outer_sum([_range(batch) * cells, _cell_indices(padded, grid, windows)])
    rows = tf.reshape(patches, [-1, channels])
    summed = tf.scatter_nd(tf.expand_dims(indices, 1), rows, [batch * cells, channels])
    summed = tf.reshape(summed, [batch, *padded, channels])
    if any(window.padding for window in windows):
        start = [0, *(before for before, _ in margins), 0]
        summed = tf.slice(summed, start, [batch, *lengths, channels])
    return tf.reshape(summed, [batch, *lengths, channels])


def fold_mean(
    patches: tf.Tensor, windows: Sequence[Window], lengths: Sequence[Length]
) -> tf.Tensor:
    """Like `fold`, but averages. A cell that no patch covers is 0."""
    ones = tf.ones([1, *sizes(patches)[1:-1], patch_cells(windows)], patches.dtype)
    return fold(patches, windows, lengths) / tf.maximum(fold(ones, windows, lengths), 1)


def pad(inputs: tf.Tensor, margins: Sequence[tuple[Length, Length]]) -> tf.Tensor:
    """Adds zeros before and after each spatial axis of (B, *S, C)."""
    # LiteRT cannot pad unsigned integers.
    signed = tf.cast(inputs, tf.int32) if inputs.dtype.is_unsigned else inputs
    return tf.cast(tf.pad(signed, [(0, 0), *margins, (0, 0)]), inputs.dtype)


def patch_cells(windows: Sequence[Window]) -> int:
    return math.prod(window.size for window in windows)


def _layout(
    lengths: Sequence[Length], windows: Sequence[Window]
) -> tuple[list[tuple[Length, Length]], list[Length], list[Length]]:
    """Each axis's margins, padded length and number of patches."""
    axes = list(zip(lengths, windows, strict=True))
    margins = [window.margins(length) for length, window in axes]
    padded = [length + sum(margin) for length, margin in zip(lengths, margins, strict=True)]
    return margins, padded, [window.count(length) for length, window in axes]


def _cell_indices(
    padded: Sequence[Length], grid: Sequence[Length], windows: Sequence[Window]
) -> tf.Tensor:
    """The flat index of every cell of every patch, in the order (*grid, *size)."""
    starts, offsets = [], []
    for axis, window in enumerate(windows):
        pitch = math.prod(padded[axis + 1 :])
        starts.append(_range(grid[axis]) * (window.stride * pitch))
        offsets.append(_range(window.size) * (window.dilation * pitch))
    return _outer_sum([_outer_sum(starts), _outer_sum(offsets)])


def _range(count: Length) -> tf.Tensor:
    # In eager mode, TensorFlow's index arithmetic would take as long as the gather itself.
    return np.arange(count, dtype="int32") if tf.executing_eagerly() else tf.range(count)


def _outer_sum(vectors: Sequence[tf.Tensor]) -> tf.Tensor:
    reshape = np.reshape if tf.executing_eagerly() else tf.reshape
    total = vectors[0]
    for vector in vectors[1:]:
        total = reshape(reshape(total, [-1, 1]) + vector, [-1])
    return total


def _not_negative(length: Length) -> Length:
    return max(length, 0) if isinstance(length, int) else tf.maximum(length, 0)


def slide(
    classify: Callable[[tf.Tensor], tf.Tensor],
    images: tf.Tensor,
    patch_size: Sequence[int],
    block: Sequence[int],
    scores: tf.TensorSpec,
) -> tf.Tensor:
    """(B, *S, C) -> (B, *(S - patch_size + 1), K).

    `classify` takes the (1, *(block + patch_size - 1), C) region under a block of positions, and
    gives `scores`: (prod(block), K). All blocks have one shape, so the loop is static.
    """
    batch, *lengths, channels = sizes(images)
    positions = [length - size + 1 for length, size in zip(lengths, patch_size, strict=True)]
    grid = [(count + side - 1) // side for count, side in zip(positions, block, strict=True)]
    filled = [count * side for count, side in zip(grid, block, strict=True)]
    spare = [(0, whole - count) for whole, count in zip(filled, positions, strict=True)]
    images = pad(images, spare)
    region = [1, *(side + size - 1 for side, size in zip(block, patch_size, strict=True)), channels]

    def classify_block(index: tf.Tensor) -> tf.Tensor:
        start = [0]
        for count, side in zip(grid[::-1], block[::-1], strict=True):
            start.insert(0, index % count * side)
            index //= count
        return classify(tf.reshape(tf.slice(images, [index, *start], region), region))

    indices = tf.range(batch * math.prod(grid))
    blocks = tf.map_fn(classify_block, indices, fn_output_signature=scores, parallel_iterations=1)
    blocks = tf.reshape(blocks, [batch, *grid, math.prod(scores.shape)])
    whole = fold(blocks, [Window(side, stride=side) for side in block], filled)
    return whole[(slice(None), *(slice(count) for count in positions))]
