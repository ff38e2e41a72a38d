"""Exact NMS with fixed shapes, for XLA under JAX and TensorFlow.

One loop serves the whole batch. It is compiled for a few widths of the shortlist, and the image
with the most candidates chooses among them. The widest holds every anchor, so there is no cap.

In TensorFlow a size may be a tensor while tracing. It is a constant by the time XLA compiles.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import keras
import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._backend.nms_problem import SUPPRESSED, Job, Named, Problem

WIDTHS = (64, 512, 2048, 8192)
#: The anchors whose flags share an int32.
WORD = 32
#: XLA's argmax takes one value at a time on a CPU. A wide shortlist is therefore folded into this
#: many rows, whose maximum is vectorised. Candidates run down the columns of the fold.
FOLDS = 16
#: If no image has more detections than this, only so many rows of the output are read.
FEW_DETECTIONS = 32

#: The number of set bits in each int32. `keras.ops` has no such op.
CountBits = Callable[[Tensor], Tensor]


def suppress(job: Job, inputs: Sequence[Tensor], thresholds: Named, count_bits: CountBits) -> Named:
    # The loops have no gradient. What they select is read again, with one.
    constants = keras.tree.map_structure(ops.stop_gradient, (list(inputs), dict(thresholds)))
    kept = _select(job(*constants), count_bits)
    problem = job(inputs, thresholds)

    def first(rows: int) -> Named:
        def pad(values: Tensor) -> Tensor:
            after = [(0, 0)] * (len(values.shape) - 2)
            return ops.pad(values, [(0, 0), (0, problem.limit - rows), *after])

        indices, real = ops.maximum(kept[:, :rows], 0), kept[:, :rows] >= 0
        return problem.detections(problem.shortlist(indices, real), real, pad)

    if problem.limit <= 2 * FEW_DETECTIONS:
        return first(problem.limit)
    many = ops.any(kept[:, FEW_DETECTIONS] >= 0)
    return ops.cond(many, partial(first, problem.limit), partial(first, FEW_DETECTIONS))


def _select(problem: Problem, count_bits: CountBits) -> Tensor:
    """The indices of the detections as (B, limit), best first, and then -1."""
    above = problem.above_threshold()
    anchors = ops.shape(above)[1]
    widths = [x for x in WIDTHS if not isinstance(anchors, int) or 2 * x <= anchors]
    words = _as_words(above)
    ends = ops.cumsum(count_bits(words), 1)

    def among(width: int | None) -> Tensor:
        folds = 1 if width == WIDTHS[0] else FOLDS
        ranks = _ranks(width or ops.shape(words)[1] * WORD, folds)
        found, filled = _find_bits(words, ends, ranks, count_bits)
        return _greedy(problem, found + _row_numbers(words) * ops.shape(above)[1], filled, folds)

    if not widths:
        return among(None)
    choice = ops.sum(ops.max(ends[:, -1], initial=0) >= np.array(widths, "int32"))
    return ops.switch(choice, [partial(among, width) for width in (*widths, None)])


def _greedy(problem: Problem, indices: Tensor, filled: Tensor, folds: int) -> Tensor:
    """Each iteration selects the best remaining candidate of every row."""
    shortlist = problem.shortlist(indices, filled)
    rivalry = problem.rivalry(shortlist)

    def best_of(scores: Tensor) -> list[Tensor]:
        # Its values cross the loop's boundary, or XLA would look them up again for every rival.
        best = _argmax(scores, folds)
        return [best, *rivalry.look_up(best + _row_numbers(scores) * ops.shape(scores)[1])]

    def goes_on(turn: Tensor, _: Tensor, __: Tensor, best: Tensor, *___: Tensor) -> Tensor:
        return (turn < problem.limit - 1) & ops.any(best > 0)

    def iteration(
        turn: Tensor, selected: Tensor, scores: Tensor, best: Tensor, *chosen: Tensor
    ) -> tuple[Tensor, ...]:
        columns = ops.arange(ops.shape(scores)[1], dtype="int32")
        removed = ops.squeeze(rivalry.suppressed_by(list(chosen)), 0) | (columns == best)
        scores = ops.where(removed, SUPPRESSED, scores)
        best, *values = best_of(scores)
        return turn + 1, ops.slice_update(selected, (0, turn + 1), best), scores, best, *values

    best, *values = best_of(shortlist.scores)
    selected = ops.pad(best, [(0, 0), (0, problem.limit - 1)])
    start = (ops.zeros((), "int32"), selected, shortlist.scores, best, *values)
    selected = _loop(goes_on, iteration, start)[1]
    return ops.where(selected > 0, _take(indices, selected), -1)


def _ranks(width: int | Tensor, folds: int) -> Tensor:
    """Which of an image's candidates each column holds. Column 0 is padding, and gets -1."""
    ranks = ops.reshape(ops.arange(width, dtype="int32") - 1, (-1, folds))
    return ops.reshape(ops.transpose(ranks), (-1,))


def _argmax(scores: Tensor, folds: int) -> Tensor:
    """(B, M) -> (B, 1). A tie goes to the lower of the `_ranks`."""

    def first_best(values: Tensor) -> Tensor:
        return ops.expand_dims(primitives.argmax(values, 1), 1)

    if folds == 1:
        return first_best(scores)
    length = ops.shape(scores)[1] // folds
    column = first_best(reduce(ops.maximum, ops.split(scores, folds, 1)))
    return column + length * first_best(
        _take(scores, column + length * ops.arange(folds, dtype="int32"))
    )


def _as_words(mask: Tensor) -> Tensor:
    """(B, N) -> (B, N // WORD + 1), with anchor `i` in bit `i % WORD`."""
    batch, anchors = ops.shape(mask)
    mask = ops.pad(mask, [(0, 0), (0, WORD - anchors % WORD)])
    bits = (1 << np.arange(WORD)).astype("int32")
    return ops.sum(ops.where(ops.reshape(mask, (batch, anchors // WORD + 1, WORD)), bits, 0), 2)


def _find_bits(
    words: Tensor, ends: Tensor, ranks: Tensor, count_bits: CountBits
) -> tuple[Tensor, Tensor]:
    """The positions (B, M) of each row's set bits of these `ranks`, and which of them exist.

    `ends` counts the set bits up to each word's end. A running sum over the anchors themselves
    would take longer than all the rest of NMS.
    """
    filled = (ranks >= 0) & (ranks < ends[:, -1:])
    ranks = ops.where(filled, ranks, 0)
    position = _bisect(lambda at: _take(ends, at - 1), ranks, ops.shape(words)[1])
    word = _take(words, position)
    ranks = ranks - _take(ends, position) + count_bits(word)
    bit = _bisect(lambda at: count_bits(ops.left_shift(word, WORD - at)), ranks, WORD)
    return ops.where(filled, position * WORD + bit, 0), filled


def _bisect(count_before: Callable[[Tensor], Tensor], ranks: Tensor, size: int | Tensor) -> Tensor:
    """For each rank, the last of `size` positions that has at most so many before it."""

    def halve(size: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        middle = first + size // 2
        return size - size // 2, ops.where(count_before(middle) <= ranks, middle, first)

    start = (ops.convert_to_tensor(size, "int32"), ops.zeros_like(ranks))
    return _loop(lambda size, _: size > 1, halve, start)[1]


def _take(values: Tensor, columns: Tensor) -> Tensor:
    starts = _row_numbers(values) * ops.shape(values)[1]
    return primitives.gather(ops.reshape(values, (-1,)), columns + starts)


def _row_numbers(values: Tensor) -> Tensor:
    return ops.expand_dims(ops.arange(ops.shape(values)[0], dtype="int32"), 1)


def _loop(goes_on: Callable[..., Tensor], step: Callable[..., tuple], start: tuple) -> tuple:
    def same_shapes(*state: Tensor) -> tuple:
        # TensorFlow has to see that they do not change.
        pairs = zip(step(*state), state, strict=True)
        return tuple(ops.reshape(new, ops.shape(old)) for new, old in pairs)

    return ops.while_loop(goes_on, same_shapes, start)
