"""`sum_over_votes` in tensors of fixed shapes, for XLA under JAX and under TensorFlow.

One pass packs "is this a vote?" into 32 bits a word. A running count of the bits then says where
the n-th vote lies, so a loop takes exactly CHUNK votes a turn, however they are scattered.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

# Few enough that their float32 sum in one cell is right to 0.02%.
CHUNK = 2**12
WORD = 32


class Kernels(NamedTuple):
    """What `keras.ops` lacks. A table's cells are given as in `look_up`."""

    count_bits: Callable
    gather: Callable
    add_entries: Callable


def sum_over_votes(
    kernels: Kernels,
    table: Any,
    background: int,
    threshold: float,
    entries: Callable,
    shapes: Sequence,
) -> list:
    voxels, channels = ops.shape(table)
    words = _pack((table >= threshold) & (ops.arange(channels) >= background))
    ends = ops.cumsum(kernels.count_bits(words))
    total = ends[-1]
    chunk = min(CHUNK, voxels * channels) if isinstance(voxels, int) else CHUNK

    def add_chunk(first: Any, *sums: Any) -> tuple:
        number = first + ops.arange(chunk, dtype="int32")
        word, bit = _nth_bit(kernels, words, ends, ops.minimum(number, total - 1))
        # In two steps, because `word * WORD` can pass 2^31.
        rest = word % channels * WORD + bit
        voxel = word // channels * WORD + rest // channels
        found = entries(voxel, rest % channels - background, number < total)
        return first + chunk, *map(kernels.add_entries, sums, found)

    start = ops.zeros((), "int32"), *(ops.zeros(shape, "float32") for shape in shapes)
    return list(ops.while_loop(lambda first, *_: first < total, add_chunk, start)[1:])


def _pack(flags: Any) -> Any:
    flags = ops.reshape(flags, [-1])
    flags = ops.reshape(ops.pad(flags, [[0, -ops.shape(flags)[0] % WORD]]), [-1, WORD])
    return ops.sum(ops.where(flags, np.int32(1) << np.arange(WORD, dtype="int32"), 0), 1)


def _nth_bit(kernels: Kernels, words: Any, ends: Any, number: Any) -> tuple[Any, Any]:
    """The word that holds each set bit `number`, and its place there, both by bisection."""

    def halve(word: Any, span: Any) -> tuple[Any, Any]:
        half = span // 2
        beyond = kernels.gather(ends, word + (half - 1)) <= number
        return ops.where(beyond, word + half, word), span - half

    start = ops.zeros_like(number), ops.convert_to_tensor(ops.shape(ends)[0], "int32")
    word, _ = ops.while_loop(lambda _, span: span > 1, halve, start)

    bits = kernels.gather(words, word)
    earlier = number - kernels.gather(ends, word) + kernels.count_bits(bits)
    bit = ops.zeros_like(number)
    for half in (16, 8, 4, 2, 1):
        below = kernels.count_bits(bits & (ops.left_shift(ops.ones_like(bit), bit + half) - 1))
        bit = ops.where(below <= earlier, bit + half, bit)
    return word, bit
