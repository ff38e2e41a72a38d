"""Exact greedy non-maximum suppression of every image at once.

Candidates above the threshold are packed, unsorted, into (B, M) slots. Each turn of one loop picks
the best remaining slot of every image and strikes out what it overlaps. Time is M times the
detections kept, and memory is linear in M: there is no matrix of pairs. A lone image goes to
TensorFlow's own kernel instead, where that gives the same answer.

For a few images the time goes into starting ops, so there are as few as can be. No tensor is ever
empty, since LiteRT copes badly with those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from keras_landmarks._ops.candidates import Candidates
from keras_landmarks._ops.finite import is_finite
from keras_landmarks._ops.greedy import STRUCK, kernel_is_exact, pick_by_kernel, pick_in_turns
from keras_landmarks._ops.overlap import box_area, box_iou, keypoint_similarity, reaches
from keras_landmarks._ops.shapes import sizes

# M is a multiple of this, so that TensorFlow splits planes apart without copying them.
ALIGNMENT = 16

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
class Slots:
    """(B, M) each. An empty slot's score is STRUCK, and its corners are zero."""

    indices: tf.Tensor
    scores: tf.Tensor
    #: None if there is only one class.
    classes: tf.Tensor | None
    #: (4, B, M)
    corners: tf.Tensor


def suppress(
    candidates: Candidates, rules: Rules, max_overlap: Threshold, min_score: Threshold
) -> dict[str, tf.Tensor]:
    slots = _fill_slots(candidates, rules, min_score)
    return _detections(candidates, slots, _pick(candidates, slots, rules, max_overlap), rules)


def _fill_slots(candidates: Candidates, rules: Rules, min_score: Threshold) -> Slots:
    dense, axis = candidates.dense_scores()
    num_classes = dense.shape[axis]
    above = dense > _by_image(min_score, 3)
    indices, usable = _pack(
        tf.reduce_any(above, axis) if num_classes > 1 else tf.squeeze(above, axis)
    )
    corners, scores = candidates.corners_and_scores(indices)
    usable &= tf.reduce_all(is_finite(corners), 0)
    if num_classes == 1:
        scores, classes = tf.reshape(scores, sizes(indices)), None
        usable &= is_finite(scores)
    else:
        scores = tf.where(is_finite(scores), scores, STRUCK)
        scores, classes = tf.reduce_max(scores, 0), tf.argmax(scores, 0, tf.int32)
        usable &= scores > _by_image(min_score, 2)
    if rules.classes is not None:
        wanted = np.isin(range(num_classes), rules.classes)
        usable &= wanted[0] if classes is None else tf.gather(wanted, classes)
    return Slots(indices, tf.where(usable, scores, STRUCK), classes, tf.where(usable, corners, 0.0))


def _pack(mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """(B, N) -> (B, M) indices of what is true, and which slots have one. Column 0 has none."""
    found = tf.cast(tf.reshape(tf.where(tf.reshape(mask, [-1])), [-1]), tf.int32)
    found = tf.concat([[0], found], 0)
    if mask.shape[0] == 1:
        return tf.expand_dims(found, 0), tf.expand_dims(tf.range(tf.size(found)) > 0, 0)
    counts = tf.reduce_sum(tf.cast(mask, tf.int32), 1, keepdims=True)
    most = tf.maximum(tf.reduce_max(counts), 0)
    columns = tf.range((most // ALIGNMENT + 1) * ALIGNMENT)
    positions = tf.cumsum(counts, exclusive=True) + tf.minimum(columns, counts)
    return tf.gather_nd(found, tf.expand_dims(positions, 2)), (columns > 0) & (columns <= counts)


def _pick(candidates: Candidates, slots: Slots, rules: Rules, max_overlap: Threshold) -> tf.Tensor:
    scores, corners = tf.stop_gradient(slots.scores), tf.stop_gradient(slots.corners)
    classes = None if rules.class_agnostic else slots.classes

    def in_turns() -> tf.Tensor:
        overlap = _overlap_with(candidates, slots.indices, corners, rules)
        limit = _by_image(max_overlap, 2)

        def conflicts(picked: tf.Tensor) -> tf.Tensor:
            close = overlap(picked) > limit
            return close if classes is None else close & (classes == _take(classes, picked))

        return pick_in_turns(scores, conflicts, rules.max_detections)

    def by_kernel() -> tf.Tensor:
        # There is one value. A reshape would fail in LiteRT, which prepares both branches.
        limit = tf.clip_by_value(tf.reduce_max(max_overlap), 0.0, 1.0)
        return pick_by_kernel(scores, corners, limit, rules.max_detections)

    # A lone image has no batch to share the cost of the turns with.
    batch = sizes(scores)[0]
    if rules.metric != "iou" or classes is not None or scores.shape[0] not in (1, None):
        return in_turns()
    picks = tf.cond(tf.equal(batch, 1) & kernel_is_exact(scores), by_kernel, in_turns)
    # TFLite's converter loses the rank of a branch's result.
    return tf.reshape(picks, [batch, -1])


def _overlap_with(
    candidates: Candidates, indices: tf.Tensor, corners: tf.Tensor, rules: Rules
) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function from one flat slot of each image, (B, 1), to its overlaps, (1, B, M)."""
    planes = reaches(corners)
    area = box_area(planes)
    measure: Callable[..., tf.Tensor] = box_iou
    if rules.metric == "oks":
        keypoints = tf.stop_gradient(_finite_keypoints(candidates, indices))
        planes = tf.concat(tf.unstack(tf.transpose(keypoints, [3, 2, 0, 1]))[:2], 0)
        measure = partial(keypoint_similarity, sigmas=rules.sigmas or ())
    count = planes.shape[0]
    table = tf.reshape(tf.concat([planes, area], 0), [count + 1, -1])
    return lambda picked: measure(
        (planes, area), tf.split(tf.gather(table, picked, axis=1), [count, 1])
    )


def _detections(
    candidates: Candidates, slots: Slots, picks: tf.Tensor, rules: Rules
) -> dict[str, tf.Tensor]:
    batch, width = sizes(slots.indices)
    real = picks > 0
    ones = tf.cast(real, tf.int32)
    picked = picks if picks.shape[0] == 1 else picks + tf.expand_dims(tf.range(batch) * width, 1)
    places = tf.reshape(tf.cast(tf.where(picks >= 0), tf.int32), [batch, -1, 2])

    def padded(rows: tf.Tensor) -> tf.Tensor:
        # `tf.pad` takes several times as long.
        return tf.scatter_nd(places, rows, [batch, rules.max_detections, *rows.shape[2:]])

    corners = tf.gather(tf.reshape(slots.corners, [4, -1]), picked, axis=1)
    keypoints = _finite_keypoints(candidates, _take(slots.indices, picked), real)
    classes = ones if slots.classes is None else ones * (_take(slots.classes, picked) + 1)
    return {
        "boxes": padded(tf.transpose(corners, [1, 2, 0])),
        "scores": padded(tf.where(real, _take(slots.scores, picked), 0.0)),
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


def _take(values: tf.Tensor, flat_slots: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(values, [-1]), flat_slots)


def _by_image(threshold: Threshold, rank: int) -> Threshold:
    if isinstance(threshold, float):
        return threshold
    return tf.reshape(threshold, [-1, *[1] * (rank - 1)])
