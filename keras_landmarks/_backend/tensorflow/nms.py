"""Packs the candidates of NMS, and runs its greedy loop.

Outside XLA, the candidates are packed, unsorted, into a (B, M) shortlist. Each iteration of one
loop selects the best remaining candidate of every image and suppresses those that it overlaps.
There is no matrix of pairs: time is M times the number of detections, and memory is linear in M.
A single image goes to TensorFlow's own kernel if that gives the same answer.

For small batches most of the time goes into launching ops, so the code uses as few as possible.
No tensor is ever empty, because LiteRT handles empty tensors badly.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from keras_landmarks._backend import nms_xla
from keras_landmarks._backend.nms_problem import SUPPRESSED, Job, Named, Problem, Rivalry, Shortlist
from keras_landmarks._backend.tensorflow import primitives
from keras_landmarks._internals import is_compiling_with_xla

# M is a multiple of this, so that TensorFlow can split (B, M) planes apart without copying them.
COLUMN_MULTIPLE = 16
#: Given equal scores and an IoU threshold of 0.5, our rules select all of these boxes, in order.
#: The IoU of the first two is exactly 0.5.
PROBE_BOXES = [[0.0, 0, 1, 2], *([left, 0, left + 1, 1] for left in range(7))]

#: `primitives.gather`, or a form of it that is faster for the few indices of a shortlist.
gather = primitives.gather


def suppress(job: Job, inputs: Sequence[tf.Tensor], thresholds: Named) -> Named:
    """The detections of `job(inputs, thresholds)`, with gradients to the values that are kept."""
    if tf.executing_eagerly():
        free = (job.anchor_axis,) if inputs[0].shape[0] == 1 else (0, job.anchor_axis)
        shapes = tuple(
            tuple(None if axis in free else size for axis, size in enumerate(x.shape))
            for x in inputs
        )
        return _graph(job, shapes, tuple(thresholds))(*inputs, *thresholds.values())
    if is_compiling_with_xla():
        return nms_xla.suppress(job, inputs, thresholds, _count_bits)
    problem = job(inputs, thresholds)
    shortlist = problem.shortlist(*_pack(problem.above_threshold()))
    selected = _select(problem, shortlist)
    batch = ops.shape(shortlist.indices)[0]
    places = tf.reshape(tf.cast(tf.where(selected >= 0), tf.int32), [batch, -1, 2])

    def pad(rows: tf.Tensor) -> tf.Tensor:
        # `tf.pad` takes several times as long.
        return tf.scatter_nd(places, rows, [batch, problem.limit, *rows.shape[2:]])

    return problem.detections(problem.columns(shortlist, selected), selected > 0, pad)


def can_skip_keras(value: Any) -> bool:
    """Whether a layer without weights may take it without the bookkeeping of Keras's `__call__`."""
    return tf.executing_eagerly() and isinstance(value, tf.Tensor)


def call_directly(layer: keras.Layer, *inputs: tf.Tensor) -> Named:
    """Calls the layer without that bookkeeping."""
    return layer.call(*inputs)


def split(values: tf.Tensor, sizes: Sequence[int], axis: int = 0) -> Sequence[tf.Tensor]:
    """Splits into parts of these sizes. `keras.ops.split` would compute them in the graph."""
    return tf.split(values, list(sizes), axis)


@lru_cache(maxsize=32)
def _graph(job: Job, shapes: tuple[tuple, ...], names: tuple[str, ...]) -> Callable[..., Named]:
    """A graph for one image or any batch, with any number of anchors. Eager ops are far slower.

    It takes the inputs, and then the thresholds of these names.
    """

    @tf.function(autograph=False)
    def run(*tensors: tf.Tensor) -> Named:
        thresholds = dict(zip(names, tensors[len(shapes) :], strict=True))
        return suppress(job, tensors[: len(shapes)], thresholds)

    return run.get_concrete_function(*map(tf.TensorSpec, [*shapes, *[[None]] * len(names)]))


def _count_bits(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int32)


def _pack(mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """(B, N) -> the flat indices (B, M) of its true entries, and which of those are not padding."""
    found = tf.cast(tf.reshape(tf.where(tf.reshape(mask, [-1])), [-1]), tf.int32)
    found = tf.concat([[0], found], 0)  # Column 0 is always padding.
    if mask.shape[0] == 1:
        return tf.expand_dims(found, 0), tf.expand_dims(tf.range(tf.size(found)) > 0, 0)
    counts = tf.reduce_sum(tf.cast(mask, tf.int32), 1, keepdims=True)
    most = tf.maximum(tf.reduce_max(counts), 0)
    columns = tf.range((most // COLUMN_MULTIPLE + 1) * COLUMN_MULTIPLE)
    positions = tf.cumsum(counts, exclusive=True) + tf.minimum(columns, counts)
    return tf.gather_nd(found, tf.expand_dims(positions, 2)), (columns > 0) & (columns <= counts)


def _select(problem: Problem, shortlist: Shortlist) -> tf.Tensor:
    """The selected columns as (B, iterations), best first, and 0 once an image has none left."""
    scores, corners = tf.stop_gradient(shortlist.scores), tf.stop_gradient(shortlist.corners)
    shortlist = shortlist._replace(scores=scores, corners=corners)
    max_overlap = problem.plain_iou_threshold(shortlist)

    def by_loop() -> tf.Tensor:
        return _select_by_loop(scores, problem.rivalry(shortlist), problem.limit)

    def by_kernel() -> tf.Tensor:
        # There is only one threshold. Reshaping it fails in LiteRT, which prepares both branches.
        threshold = tf.clip_by_value(tf.reduce_max(max_overlap), 0.0, 1.0)
        return _select_by_kernel(scores, corners, threshold, problem.limit)

    # A batch shares the cost of the loop's iterations. For a single image the kernel is faster.
    if max_overlap is None or scores.shape[0] not in (1, None):
        return by_loop()
    batch = ops.shape(scores)[0]
    selected = tf.cond(tf.equal(batch, 1) & _kernel_is_exact(scores), by_kernel, by_loop)
    # TFLite's converter loses the rank of a branch's result.
    return tf.reshape(selected, [batch, -1])


def _select_by_loop(scores: tf.Tensor, rivalry: Rivalry, limit: int) -> tf.Tensor:
    batch, width = ops.shape(scores)
    columns, starts = tf.range(width), tf.expand_dims(tf.range(batch) * width, 1)

    def iteration(_: tf.Tensor, scores: tf.Tensor, selected: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Columns keep the candidates' order, so a tie goes to the lower index.
        best = tf.expand_dims(tf.argmax(scores, 1, tf.int32), 1)
        chosen = rivalry.look_up(best + starts)
        removed = tf.squeeze(rivalry.suppressed_by(chosen), 0) | (columns == best)
        scores = tf.where(removed, SUPPRESSED, scores)
        return tf.reduce_max(scores) > SUPPRESSED, scores, tf.concat([selected, best], 1)

    # `starts` is only a first column to append to, because LiteRT handles empty tensors badly.
    _, _, selected = tf.while_loop(
        lambda any_left, *_: any_left,
        iteration,
        (True, scores, starts),
        (tf.TensorShape([]), tf.TensorShape([None, None]), tf.TensorShape([None, None])),
        parallel_iterations=1,
        maximum_iterations=limit,
    )
    return selected[:, 1:]


def _select_by_kernel(
    scores: tf.Tensor, corners: tf.Tensor, max_overlap: tf.Tensor | float, limit: int
) -> tf.Tensor:
    """Uses the runtime's own NMS kernel. It needs a single image, IoU and `_kernel_is_exact`."""
    low, high = tf.split(tf.transpose(tf.reshape(corners, [4, -1])), 2, 1)
    # The kernel would swap the corners of an inverted box. By our rules it overlaps nothing.
    boxes = tf.concat([low, tf.maximum(low, high)], 1)
    selected, count = _nms_kernel(boxes, tf.reshape(scores, [-1]), limit, max_overlap, SUPPRESSED)
    return tf.expand_dims(selected[: tf.maximum(count, 1)], 0)


def _kernel_is_exact(scores: tf.Tensor) -> tf.Tensor:
    """Whether the NMS kernel of the runtime that runs this graph follows our rules.

    TensorFlow's does. LiteRT's orders ties differently, and drops a box whose overlap equals the
    threshold, but in LiteRT an iteration of our own loop costs far less.
    """
    count = len(PROBE_BOXES)
    # This depends on the data, so that a converter cannot fold the probe into a constant.
    min_score = tf.minimum(tf.reduce_min(scores), 0.0)
    selected, _ = _nms_kernel(tf.constant(PROBE_BOXES), tf.ones(count), count, 0.5, min_score)
    return tf.reduce_all(selected == tf.range(count))


def _nms_kernel(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    limit: int,
    max_overlap: tf.Tensor | float,
    min_score: tf.Tensor | float,
) -> tuple[tf.Tensor, tf.Tensor]:
    with tf.device("/CPU:0"):
        return tf.raw_ops.NonMaxSuppressionV4(
            boxes=boxes,
            scores=scores,
            max_output_size=limit,
            iou_threshold=max_overlap,
            score_threshold=min_score,
            pad_to_max_output_size=True,
        )
