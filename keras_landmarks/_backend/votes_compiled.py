"""`sum_over_votes` in tensors of fixed shapes, for XLA under JAX and under TensorFlow.

One pass packs "is this a vote?" into 32 bits a word. A running count of the bits then says where
the n-th vote lies, so a loop takes exactly CHUNK votes a turn, however they are scattered.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

# Every turn costs this many votes' time, even the last. Their float32 sum is right to 0.01%.
CHUNK = 2**12
WORD = 32
# The running count has one entry for this many words.
BLOCK = 8


class Kernels(NamedTuple):
    """The backend's own ops. All indices are in range."""

    count_bits: Callable  # (words)
    gather: Callable  # (values, indices)
    look_up: Callable  # (table, row, column)
    scatter_into: Callable  # (table, row, column, values, add)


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
    ends = ops.cumsum(ops.sum(kernels.count_bits(words), 1))
    total = ends[-1]
    chunk = min(CHUNK, voxels * channels) if isinstance(voxels, int) else CHUNK

    def add_chunk(first: Any, *sums: Any) -> tuple:
        number = first + ops.arange(chunk, dtype="int32")
        word, bit = _nth_bit(kernels, words, ends, ops.minimum(number, total - 1))
        # In two steps, because `word * WORD` can pass 2^31.
        rest = word % channels * WORD + bit
        voxel = word // channels * WORD + rest // channels
        found = entries(voxel, rest % channels - background, number < total)
        return first + chunk, *(
            _add(kernels, x, *each) for x, each in zip(sums, found, strict=True)
        )

    start = ops.zeros((), "int32"), *(ops.zeros(shape, "float32") for shape in shapes)
    return list(ops.while_loop(lambda first, *_: first < total, add_chunk, start)[1:])


def _add(kernels: Kernels, sums: Any, row: Any, column: Any, values: Any) -> Any:
    """Sums the chunk by itself first, because a large float32 drops small additions."""
    before = kernels.look_up(sums, row, column)
    # These zeros depend on `before`, so XLA reads it first. Otherwise it copies the whole table.
    sums = kernels.scatter_into(sums, row, column, before * 0, False)
    sums = kernels.scatter_into(sums, row, column, values, True)
    return kernels.scatter_into(
        sums, row, column, before + kernels.look_up(sums, row, column), False
    )


def _pack(flags: Any) -> Any:
    """The flags as bits of int32 words, in (blocks, BLOCK)."""
    flags = ops.reshape(flags, [-1])
    flags = ops.pad(flags, [[0, -ops.shape(flags)[0] % (BLOCK * WORD)]])
    bits = np.int32(1) << np.arange(WORD, dtype="int32")
    return ops.sum(ops.where(ops.reshape(flags, [-1, BLOCK, WORD]), bits, 0), 2)


def _nth_bit(kernels: Kernels, words: Any, ends: Any, number: Any) -> tuple[Any, Any]:
    """The flat index of the word that holds each set bit `number`, and its place in that word."""

    def halve(block: Any, span: Any) -> tuple[Any, Any]:
        half = span // 2
        beyond = kernels.gather(ends, block + (half - 1)) <= number
        return ops.where(beyond, block + half, block), span - half

    start = ops.zeros_like(number), ops.convert_to_tensor(ops.shape(ends)[0], "int32")
    block, _ = ops.while_loop(lambda _, span: span > 1, halve, start)

    # Walk back from the block's end, while the count before a word is still past `number`.
    counts = ops.unstack(kernels.count_bits(kernels.gather(words, block)), axis=1)
    word, earlier = block * BLOCK + BLOCK, number - kernels.gather(ends, block)
    for count in reversed(counts):
        past = ops.cast(earlier < 0, "int32")
        word, earlier = word - past, earlier + past * count

    bits, bit = kernels.gather(ops.reshape(words, [-1]), word), ops.zeros_like(number)
    for half in (16, 8, 4, 2, 1):
        below = kernels.count_bits(bits & (ops.left_shift(ops.ones_like(bit), bit + half) - 1))
        bit = ops.where(below <= earlier, bit + half, bit)
    return word, bit
