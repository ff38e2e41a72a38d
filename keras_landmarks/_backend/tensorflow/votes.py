"""Finds the votes in a table of probabilities, and adds up what each of them contributes.

A table is a float32 matrix. Its cells are given as int32 tensors `row` and `column`, which
broadcast against each other and are in range. Entries are `(row, column, values)`, each of whose
last axes has one place for each vote.
"""

import contextvars
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_landmarks._backend import votes_compiled
from keras_landmarks._backend.tensorflow import primitives
from keras_landmarks._internals import is_compiling_with_xla

# Voxels are grouped into rows, and a row is searched only if its maximum reaches the threshold.
# A row is ROW_DEPTH runs of at least VECTOR_WIDTH values, a shape whose maximum vectorises.
ROW_DEPTH = 32
VECTOR_WIDTH = 16
# The votes whose entries are held at once.
CHUNK = 2**19
# The float32 sum of this many votes in one cell is right to 0.1%.
SAFE_TO_SUM = 45_000
# A tape around a compiled function traces its gradient later, and XLA then compiles that too.
_FORWARD_WAS_COMPILED = contextvars.ContextVar("forward_was_compiled", default=False)


def as_one_step(function: Callable) -> Callable:
    """Marks a function that calls `sum_over_votes`. Its settings are keyword-only and hashable."""
    return function


def needs_fixed_sizes() -> bool:
    """Whether a gradient through a loop needs to know the loop's sizes while it is traced."""
    return _FORWARD_WAS_COMPILED.get() or is_compiling_with_xla()


def with_gradient(forward: Callable, backward: Callable) -> Callable:
    """`forward(*inputs)`, whose inputs' gradients are `backward(inputs, output, upstream)`."""

    @tf.custom_gradient
    def function(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        output, context = forward(*inputs), contextvars.copy_context()
        context.run(_FORWARD_WAS_COMPILED.set, needs_fixed_sizes())

        def gradients(upstream: tf.Tensor) -> Sequence:
            return context.copy().run(backward, inputs, output, tf.convert_to_tensor(upstream))

        return output, gradients

    return function


def pull_back(function: Callable, inputs: Sequence[tf.Tensor], upstream: tf.Tensor) -> Sequence:
    """The inputs' gradients, if `function(*inputs)` gives entries of a table with that gradient."""
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        row, column, values = function(*inputs)
    pulls = look_up(upstream, row, column)
    return tape.gradient(values, inputs, pulls, unconnected_gradients="zero")


def look_up(table: tf.Tensor, row: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(table, [-1]), _flat_index(table.shape, row, column))


def sum_over_votes(
    table: tf.Tensor, background: int, threshold: float, entries: Callable, shapes: Sequence
) -> list[tf.Tensor]:
    """One table for each of `shapes`, which holds the sum of all votes' entries. No gradient.

    A vote is a value of at least `threshold` in the (voxels, background + landmarks) `table`.
    `entries(voxel, landmark, real)` gets a bounded number of votes at a time, and returns their
    entries for each table. Where `real` is false the vote is padding, and its values must be zero.
    """
    if table.shape[0] == 0:
        return [tf.zeros(shape) for shape in shapes]
    if needs_fixed_sizes():
        kernels = votes_compiled.Kernels(_count_bits, primitives.gather, look_up, _scatter_into)
        return votes_compiled.sum_over_votes(kernels, table, background, threshold, entries, shapes)

    channels = table.shape[1]
    starts, length, places = _search(table, background, threshold)
    count, last_voxel = tf.size(places), tf.shape(table)[0] - 1

    def chunk_entries(first: tf.Tensor | int, size: int) -> list[tuple]:
        # LiteRT does not clip a constant slice to the tensor's length.
        place = places[first : tf.minimum(first + size, count)]
        row = place // length
        rest = place - row * length
        step = rest // channels
        voxel = tf.gather(starts, row) + step
        landmark = rest - step * channels - background
        found = entries(tf.minimum(voxel, last_voxel), landmark, voxel <= last_voxel)
        return [_for_scatter(shape, *each) for each, shape in zip(found, shapes, strict=True)]

    def scattered(found: list[tuple]) -> list[tf.Tensor]:
        return [tf.scatter_nd(*each) for each in found]

    def add_chunk(first: tf.Tensor, sums: list[tf.Tensor]) -> tuple:
        # The first chunk stays in memory, so the later ones are smaller.
        size = CHUNK // 2
        more = scattered(chunk_entries(first, size))
        return first + size, [tf.reshape(x + y, [-1]) for x, y in zip(sums, more, strict=True)]

    def in_chunks() -> list[tf.Tensor]:
        start = CHUNK, scattered(few)
        free = tf.TensorShape([]), [tf.TensorShape([None]) for _ in shapes]
        return tf.while_loop(lambda first, _: first < count, add_chunk, start, free, 1)[1]

    # LiteRT copies all that a branch reads, so the usual branch must not read the inputs.
    # Both read `few`, in order. Otherwise TFLite's converter rewrites the branches, and inside a
    # loop that leaves a function behind, on which the process's next conversion fails.
    few = chunk_entries(0, CHUNK)
    if table.shape.is_fully_defined() and table.shape.num_elements() < CHUNK:
        sums = scattered(few)
    else:
        sums = tf.cond(count <= CHUNK, lambda: scattered(few), in_chunks)
    return [tf.reshape(flat, shape) for flat, shape in zip(sums, shapes, strict=True)]


def checked_probabilities(values: tf.Tensor, valid: tf.Tensor, problem: str) -> tf.Tensor:
    """Returns `values`, or fails with `problem` unless the scalar `valid` is true.

    XLA drops TensorFlow's assertions. There, only a layer without an activation is recognised.
    """
    if not is_compiling_with_xla():
        return primitives.checked(values, valid, problem)
    source = values.op
    while source.type in ("Identity", "Cast", "Reshape", "StridedSlice"):
        source = source.inputs[0].op
    if source.type in ("Add", "AddV2"):
        source = source.inputs[0].op
    if source.type in ("BiasAdd", "MatMul", "Conv2D", "Conv3D"):
        raise ValueError(problem)
    return values


def _search(table: tf.Tensor, background: int, threshold: float) -> tuple:
    """The first voxel of each busy row, a row's length, and the votes' places in the busy rows.

    The last place is a dummy beyond the table, so that no runtime gets an empty tensor.
    """
    voxels, channels = tf.shape(table)[0], table.shape[1]
    run = VECTOR_WIDTH // math.gcd(VECTOR_WIDTH, channels) if channels < VECTOR_WIDTH else 1
    row_voxels = ROW_DEPTH * run
    length, rows = row_voxels * channels, voxels // row_voxels
    is_landmark = np.arange(length) % channels >= background
    # A flat slice from the start shares its buffer; padding the table would copy it.
    flat, end = tf.reshape(table, [-1]), tf.cast(rows, tf.int64) * length
    whole_rows = tf.reshape(flat[:end], [rows, ROW_DEPTH, run * channels])
    # Background gets a limit that it does not reach. A row whose maximum is NaN is not idle.
    limits = np.full(run * channels, np.finfo(np.float32).max)
    limits[is_landmark[: run * channels]] = threshold
    is_idle = tf.reduce_all(tf.reduce_max(whole_rows, 1) < limits, 1)
    busy = tf.cast(tf.reshape(tf.where(~is_idle), [-1]), tf.int32)

    # Add the last, partial row and the dummy, unless the batch is empty, as a replica's may be.
    filling = np.where(np.arange(length) == background, np.float32(1), np.float32(-1))
    tail = tf.concat([flat[end:], tf.where(voxels > 0, filling, -1.0)], 0)[:length]
    values = tf.reshape(tf.gather(whole_rows, busy), [-1, length])
    hits = tf.concat([values >= threshold, tf.reshape(tail >= threshold, [1, -1])], 0) & is_landmark
    places = tf.cast(tf.reshape(tf.where(tf.reshape(hits, [-1])), [-1]), tf.int32)
    return tf.concat([busy, [rows]], 0) * row_voxels, length, places


def _for_scatter(shape: Sequence, row: tf.Tensor, column: tf.Tensor, values: tf.Tensor) -> tuple:
    """The arguments from which `tf.scatter_nd` makes the flat table of the entries' sums.

    A large float32 drops small additions, but multiples of `unit` add up exactly. So all but the
    first votes are split into such a multiple and a small remainder, which is added first.
    """
    index, unit = _flat_index(shape, row, column), CHUNK / 2**24
    index, values = tf.transpose(index), tf.transpose(values)
    safe = tf.minimum(SAFE_TO_SUM, tf.maximum(tf.shape(values)[0] - 1, 0))
    coarse = tf.floor(values[safe:] / unit + 0.5) * unit
    index = tf.concat([index[safe:], index], 0)
    values = tf.concat([values[safe:] - coarse, values[:safe], coarse], 0)
    size = tf.cast([shape[0]], index.dtype) * shape[1]
    return tf.reshape(index, [-1, 1]), tf.reshape(values, [-1]), size


def _flat_index(shape: Sequence, row: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
    # Voxels times channels can pass 2^31, and kernels compute in the type of their indices.
    is_small = isinstance(shape[0], int) and shape[0] * shape[1] < 2**31
    dtype = tf.int32 if is_small else tf.int64
    return tf.cast(row, dtype) * shape[1] + tf.cast(column, dtype)


def _count_bits(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int32)


def _scatter_into(
    sums: tf.Tensor, row: tf.Tensor, column: tf.Tensor, values: tf.Tensor, add: bool
) -> tf.Tensor:
    cells = tf.stack([row + tf.zeros_like(column), column + tf.zeros_like(row)], -1)
    return (tf.tensor_scatter_nd_add if add else tf.tensor_scatter_nd_update)(sums, cells, values)
