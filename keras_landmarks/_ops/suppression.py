"""Exact greedy non-maximum suppression of all images of a batch at once.

The candidates above the score threshold are packed, unsorted, into a (B, M) shortlist. Each
iteration of one loop selects the best remaining candidate of every image and suppresses those
that it overlaps. There is no matrix of pairs: time is M times the number of detections, and memory
is linear in M. A single image goes to TensorFlow's own kernel if that gives the same answer.

For small batches most of the time goes into launching ops, so the code uses as few as possible.
No tensor is ever empty, because LiteRT handles empty tensors badly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from keras_landmarks._ops import greedy
from keras_landmarks._ops.candidates import Candidates
from keras_landmarks._ops.overlap import box_area, box_iou, keypoint_similarity, signed_corners
from keras_landmarks._ops.tensors import is_finite, sizes

# M is a multiple of this, so that TensorFlow can split (B, M) planes apart without copying them.
COLUMN_MULTIPLE = 16

#: A number, or a tensor with one value or one for each image.
Threshold: TypeAlias = float | tf.Tensor


@dataclass(frozen=True)
class Rules:
    max_detections: int
    class_agnostic: bool
    classes: tuple[int, ...] | None
    metric: str
    sigmas: tuple[float, ...] | None


@dataclass(frozen=True)
class Shortlist:
    """The candidates that enter NMS. Padding has the score SUPPRESSED and corners of zero."""

    indices: tf.Tensor  # (B, M), as `Candidates` takes them
    scores: tf.Tensor  # (B, M)
    classes: tf.Tensor | None  # (B, M), or None if there is only one class
    corners: tf.Tensor  # (4, B, M)


def suppress(
    candidates: Candidates, rules: Rules, max_overlap: Threshold, min_score: Threshold
) -> dict[str, tf.Tensor]:
    shortlist = _shortlist(candidates, rules, min_score)
    selected = _select(candidates, shortlist, rules, max_overlap)
    return _detections(candidates, shortlist, selected, rules)


def _shortlist(candidates: Candidates, rules: Rules, min_score: Threshold) -> Shortlist:
    dense, axis = candidates.dense_scores()
    num_classes = dense.shape[axis]
    above = dense > _by_image(min_score, 3)
    above = tf.reduce_any(above, axis) if num_classes > 1 else tf.squeeze(above, axis)
    indices, usable = _pack(above)
    corners, scores = candidates.corners_and_scores(indices)
    usable &= tf.reduce_all(is_finite(corners), 0)
    if num_classes == 1:
        scores, classes = tf.reshape(scores, sizes(indices)), None
        usable &= is_finite(scores)
    else:
        scores = tf.where(is_finite(scores), scores, greedy.SUPPRESSED)
        scores, classes = tf.reduce_max(scores, 0), tf.argmax(scores, 0, tf.int32)
        usable &= scores > _by_image(min_score, 2)
    if rules.classes is not None:
        wanted = np.isin(range(num_classes), rules.classes)
        usable &= wanted[0] if classes is None else tf.gather(wanted, classes)
    scores = tf.where(usable, scores, greedy.SUPPRESSED)
    return Shortlist(indices, scores, classes, tf.where(usable, corners, 0.0))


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


def _select(
    candidates: Candidates, shortlist: Shortlist, rules: Rules, max_overlap: Threshold
) -> tf.Tensor:
    scores, corners = tf.stop_gradient(shortlist.scores), tf.stop_gradient(shortlist.corners)
    classes = None if rules.class_agnostic else shortlist.classes

    def by_loop() -> tf.Tensor:
        overlap = _overlap_with(candidates, shortlist.indices, corners, rules)
        limit = _by_image(max_overlap, 2)

        def suppressed_by(best: tf.Tensor) -> tf.Tensor:
            close = overlap(best) > limit
            return close if classes is None else close & (classes == _take(classes, best))

        return greedy.select_by_loop(scores, suppressed_by, rules.max_detections)

    def by_kernel() -> tf.Tensor:
        # There is only one threshold. Reshaping it fails in LiteRT, which prepares both branches.
        limit = tf.clip_by_value(tf.reduce_max(max_overlap), 0.0, 1.0)
        return greedy.select_by_kernel(scores, corners, limit, rules.max_detections)

    # A batch shares the cost of the loop's iterations. For a single image the kernel is faster.
    batch = sizes(scores)[0]
    if rules.metric != "iou" or classes is not None or scores.shape[0] not in (1, None):
        return by_loop()
    selected = tf.cond(tf.equal(batch, 1) & greedy.kernel_is_exact(scores), by_kernel, by_loop)
    # TFLite's converter loses the rank of a branch's result.
    return tf.reshape(selected, [batch, -1])


def _overlap_with(
    candidates: Candidates, indices: tf.Tensor, corners: tf.Tensor, rules: Rules
) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function from one flat position for each image, (B, 1), to its overlaps, (1, B, M)."""
    planes = signed_corners(corners)
    area = box_area(planes)
    measure: Callable[..., tf.Tensor] = box_iou
    if rules.metric == "oks":
        keypoints = tf.stop_gradient(_finite_keypoints(candidates, indices))
        planes = tf.concat(tf.unstack(tf.transpose(keypoints, [3, 2, 0, 1]))[:2], 0)
        measure = partial(keypoint_similarity, sigmas=rules.sigmas or ())
    count = planes.shape[0]
    table = tf.reshape(tf.concat([planes, area], 0), [count + 1, -1])
    return lambda at: measure((planes, area), tf.split(tf.gather(table, at, axis=1), [count, 1]))


def _detections(
    candidates: Candidates, shortlist: Shortlist, selected: tf.Tensor, rules: Rules
) -> dict[str, tf.Tensor]:
    batch, width = sizes(shortlist.indices)
    real = selected > 0
    ones = tf.cast(real, tf.int32)
    flat = selected
    if selected.shape[0] != 1:
        flat += tf.expand_dims(tf.range(batch) * width, 1)
    places = tf.reshape(tf.cast(tf.where(selected >= 0), tf.int32), [batch, -1, 2])

    def padded(rows: tf.Tensor) -> tf.Tensor:
        # `tf.pad` takes several times as long.
        return tf.scatter_nd(places, rows, [batch, rules.max_detections, *rows.shape[2:]])

    corners = tf.gather(tf.reshape(shortlist.corners, [4, -1]), flat, axis=1)
    keypoints = _finite_keypoints(candidates, _take(shortlist.indices, flat), real)
    classes = ones if shortlist.classes is None else ones * (_take(shortlist.classes, flat) + 1)
    return {
        "boxes": padded(tf.transpose(corners, [1, 2, 0])),
        "scores": padded(tf.where(real, _take(shortlist.scores, flat), 0.0)),
        "classes": padded(classes) - 1,
        "keypoints": padded(keypoints),
        "num_detections": tf.reduce_sum(ones, 1),
    }


def _finite_keypoints(
    candidates: Candidates, indices: tf.Tensor, real: tf.Tensor | None = None
) -> tf.Tensor:
    """A keypoint becomes (0, 0, 0) if any of its values is not finite, or if it is not `real`."""
    keypoints = candidates.keypoints(indices)
    kept = tf.reduce_all(is_finite(keypoints), 3)
    kept = kept if real is None else kept & tf.expand_dims(real, 2)
    return tf.where(tf.expand_dims(kept, 3), keypoints, 0.0)


def _take(values: tf.Tensor, flat_positions: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(values, [-1]), flat_positions)


def _by_image(threshold: Threshold, rank: int) -> Threshold:
    if isinstance(threshold, float):
        return threshold
    return tf.reshape(threshold, [-1, *[1] * (rank - 1)])
