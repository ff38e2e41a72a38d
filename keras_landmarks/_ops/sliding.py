"""Applies a function of patches at every position, one block of positions at a time."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_landmarks._ops.patches import Window, fold, pad
from keras_landmarks._ops.shapes import sizes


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
