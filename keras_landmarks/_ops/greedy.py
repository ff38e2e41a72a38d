"""Picking the survivors out of (B, M) slots, of which each image's first is always empty.

Both ways give (B, turns) columns, best first, and column 0 once an image has none left.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_landmarks._ops.shapes import sizes

STRUCK = -(2.0**62)  # The score of a slot that is out of the running.
# Equal in score, and the first two overlap by exactly a half. By our rules all stay, in order.
TRIAL_BOXES = [[0.0, 0, 1, 2], *([left, 0, left + 1, 1] for left in range(7))]


def pick_in_turns(
    scores: tf.Tensor, conflicts: Callable[[tf.Tensor], tf.Tensor], limit: int
) -> tf.Tensor:
    """One for every image in each turn.

    `conflicts` maps one flat slot of each image, (B, 1), to those that it rules out, (1, B, M).
    """
    batch, width = sizes(scores)
    columns, starts = tf.range(width), tf.expand_dims(tf.range(batch) * width, 1)

    def turn(_: tf.Tensor, scores: tf.Tensor, picks: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Slots keep the candidates' order, so a tie goes to the lower index.
        picked = tf.expand_dims(tf.argmax(scores, 1, tf.int32), 1)
        out = tf.squeeze(conflicts(picked + starts), 0) | (columns == picked)
        scores = tf.where(out, STRUCK, scores)
        return tf.reduce_max(scores) > STRUCK, scores, tf.concat([picks, picked], 1)

    _, _, picks = tf.while_loop(
        lambda more, *_: more,
        turn,
        (True, scores, starts),
        (tf.TensorShape([]), tf.TensorShape([None, None]), tf.TensorShape([None, None])),
        parallel_iterations=1,
        maximum_iterations=limit,
    )
    return picks[:, 1:]


def pick_by_kernel(
    scores: tf.Tensor, corners: tf.Tensor, max_overlap: tf.Tensor | float, limit: int
) -> tf.Tensor:
    """For one image and IoU, by the runtime's own kernel, where `kernel_is_exact`."""
    low, high = tf.split(tf.transpose(tf.reshape(corners, [4, -1])), 2, 1)
    # The kernel would turn an inside-out box the right way round. Here it overlaps nothing.
    boxes = tf.concat([low, tf.maximum(low, high)], 1)
    picks, count = _kernel(boxes, tf.reshape(scores, [-1]), limit, max_overlap, STRUCK)
    return tf.expand_dims(picks[: tf.maximum(count, 1)], 0)


def kernel_is_exact(scores: tf.Tensor) -> tf.Tensor:
    """Whether the kernel of the runtime that runs this graph follows our rules.

    TensorFlow's does. LiteRT's orders ties differently, and drops a box whose overlap equals the
    threshold, but there a turn of the loop costs far less.
    """
    count = len(TRIAL_BOXES)
    # Taken from the data, so that a converter cannot run the trial ahead of time.
    floor = tf.minimum(tf.reduce_min(scores), 0.0)
    picks, _ = _kernel(tf.constant(TRIAL_BOXES), tf.ones(count), count, 0.5, floor)
    return tf.reduce_all(picks == tf.range(count))


def _kernel(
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
