"""Exact NMS with fixed shapes, for XLA under JAX and TensorFlow.

The loop is compiled for a few shortlist widths, and the number of candidates chooses among them.
The widest holds every anchor, so there is no cap. In TensorFlow a size may be a tensor while
tracing. It is a constant by the time that XLA compiles.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._backend.nms_problem import SUPPRESSED, Job, Named, Problem

WIDTHS = (64, 512, 2048, 8192)
#: The anchors whose flags share an int32.
WORD = 32
#: If no image has more detections than this, only so many rows of the output are read.
FEW_DETECTIONS = 32


@dataclass(frozen=True)
class Platform:
    count_bits: Callable[[Tensor], Tensor]
    #: A CPU takes one image at a time, which stays in its cache and needs only its own width and
    #: iterations. An accelerator pays for each launch, so there one loop serves the whole batch.
    is_cpu: bool


def suppress(job: Job, inputs: Sequence[Tensor], thresholds: Named, platform: Platform) -> Named:
    # The loops have no gradient. What they select is read again, with one.
    constants = keras.tree.map_structure(ops.stop_gradient, (list(inputs), dict(thresholds)))
    kept = _select(job(*constants), platform)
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


def _select(problem: Problem, platform: Platform) -> Tensor:
    """The indices of the detections as (B, limit), best first, and then -1."""
    above = problem.above_threshold()
    batch, anchors = ops.shape(above)
    widths = [x for x in WIDTHS if not isinstance(anchors, int) or 2 * x <= anchors]
    words = _as_words(above)
    counts = platform.count_bits(words)
    ends = ops.cumsum(counts, 1)

    def of_images(problem: Problem, images: Tensor, rows: Callable[[Tensor], Tensor]) -> Tensor:
        def among(pack: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
            columns, filled = pack()
            return _greedy(problem, columns + images * ops.shape(above)[1], filled)

        def few(width: int) -> tuple[Tensor, Tensor]:
            return _pack(rows(words), rows(ends), width, platform.count_bits)

        packs = [*(partial(few, width) for width in widths), lambda: _every_anchor(rows(above))]
        if not widths:
            return among(packs[0])
        most = ops.max(rows(ends)[:, -1], initial=0)
        choice = ops.sum(most >= np.array(widths, "int32"))
        return ops.switch(choice, [partial(among, pack) for pack in packs])

    if not platform.is_cpu or above.shape[0] in (0, 1):
        return of_images(problem, _row_numbers(above), lambda values: values)

    def next_image(image: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        def row(values: Tensor) -> Tensor:
            return ops.expand_dims(primitives.gather(values, image), 0)

        found = of_images(problem.of_image(image), image, row)
        return image + 1, _with_block(kept, (image, 0), found)

    start = (ops.zeros((), "int32"), ops.zeros((batch, problem.limit), "int32"))
    return ops.while_loop(lambda image, _: image < batch, next_image, start)[1]


def _greedy(problem: Problem, indices: Tensor, filled: Tensor) -> Tensor:
    """Each iteration selects the best remaining candidate of every row."""
    shortlist = problem.shortlist(indices, filled)
    suppressed_by = problem.suppression(shortlist)
    batch, width = ops.shape(indices)
    starts = _row_numbers(indices) * width

    def best_of(scores: Tensor) -> Tensor:
        return ops.expand_dims(primitives.argmax(scores, 1), 1)

    def goes_on(turn: Tensor, best: Tensor, *_: Tensor) -> Tensor:
        return (turn < problem.limit) & ops.any(best > 0)

    def iteration(turn: Tensor, best: Tensor, scores: Tensor, selected: Tensor) -> tuple:
        columns = ops.arange(ops.shape(scores)[1], dtype="int32")
        removed = ops.squeeze(suppressed_by(best + starts), 0) | (columns == best)
        scores = ops.reshape(ops.where(removed, SUPPRESSED, scores), ops.shape(scores))
        return turn + 1, best_of(scores), scores, _with_block(selected, (0, turn), best)

    nothing = ops.zeros((batch, problem.limit), "int32")
    start = (ops.zeros((), "int32"), best_of(shortlist.scores), shortlist.scores, nothing)
    selected = ops.while_loop(goes_on, iteration, start)[3]
    return ops.where(selected > 0, _take(indices, selected), -1)


def _as_words(mask: Tensor) -> Tensor:
    """(B, N) -> (B, N // WORD + 1), with anchor `i` in bit `i % WORD`."""
    batch, anchors = ops.shape(mask)
    mask = ops.pad(mask, [(0, 0), (0, WORD - anchors % WORD)])
    bits = (1 << np.arange(WORD)).astype("int32")
    return ops.sum(ops.where(ops.reshape(mask, (batch, anchors // WORD + 1, WORD)), bits, 0), 2)


def _pack(
    words: Tensor, ends: Tensor, width: int, count_bits: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The anchors (B, width) of the set bits, from column 1 on, and which columns hold one.

    `ends` counts the set bits up to each word's end. A running sum over the anchors themselves
    would take longer than all the rest of NMS.
    """
    ranks = ops.arange(width, dtype="int32") - 1
    filled = (ranks >= 0) & (ranks < ends[:, -1:])
    passed = ops.expand_dims(ends[:, :-1], 2) <= ranks
    positions = ops.sum(passed, 1)
    word = _take(words, positions)
    ranks = ranks - _take(ends, positions) + count_bits(word)
    bit = ops.zeros_like(word)
    for step in (16, 8, 4, 2, 1):
        lower = word & (ops.left_shift(ops.ones_like(word), bit + step) - 1)
        bit = ops.where(count_bits(lower) <= ranks, bit + step, bit)
    return ops.where(filled, positions * WORD + bit, 0), filled


def _every_anchor(mask: Tensor) -> tuple[Tensor, Tensor]:
    filled = ops.pad(mask, [(0, 0), (1, 0)])
    return ops.where(filled, ops.arange(ops.shape(filled)[1], dtype="int32") - 1, 0), filled


def _take(values: Tensor, columns: Tensor) -> Tensor:
    starts = _row_numbers(values) * ops.shape(values)[1]
    return primitives.gather(ops.reshape(values, (-1,)), columns + starts)


def _row_numbers(values: Tensor) -> Tensor:
    return ops.expand_dims(ops.arange(ops.shape(values)[0], dtype="int32"), 1)


def _with_block(values: Tensor, corner: tuple[Any, Any], block: Tensor) -> Tensor:
    # A TensorFlow loop has to see that the shape stays the same.
    return ops.reshape(ops.slice_update(values, corner, block), ops.shape(values))
