"""The greedy selection of non-maximum suppression, over (B, M) candidates.

Column 0 of every image is padding. Both `select_` functions return the columns of the selected
candidates as (B, iterations), best first, and column 0 once an image has no candidates left.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_landmarks._ops.tensors import sizes

#: The score of padding, and of a candidate that is suppressed or already selected. It lies below
#: every score that `is_finite` accepts.
SUPPRESSED = -(2.0**62)
#: Given equal scores and an IoU threshold of 0.5, our rules select all of these boxes, in order.
#: The IoU of the first two is exactly 0.5.
PROBE_BOXES = [[0.0, 0, 1, 2], *([left, 0, left + 1, 1] for left in range(7))]


def select_by_loop(
    scores: tf.Tensor, suppressed_by: Callable[[tf.Tensor], tf.Tensor], limit: int
) -> tf.Tensor:
    """Each iteration selects the best remaining candidate of every image.

    `suppressed_by` takes one flat position for each image, (B, 1), and returns a (1, B, M) mask.
    """
    batch, width = sizes(scores)
    columns, starts = tf.range(width), tf.expand_dims(tf.range(batch) * width, 1)

    def iteration(_: tf.Tensor, scores: tf.Tensor, selected: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Columns keep the candidates' order, so a tie goes to the lower index.
        best = tf.expand_dims(tf.argmax(scores, 1, tf.int32), 1)
        removed = tf.squeeze(suppressed_by(best + starts), 0) | (columns == best)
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


def select_by_kernel(
    scores: tf.Tensor, corners: tf.Tensor, max_overlap: tf.Tensor | float, limit: int
) -> tf.Tensor:
    """Uses the runtime's own NMS kernel. It needs a single image, IoU and `kernel_is_exact`."""
    low, high = tf.split(tf.transpose(tf.reshape(corners, [4, -1])), 2, 1)
    # The kernel would swap the corners of an inverted box. By our rules it overlaps nothing.
    boxes = tf.concat([low, tf.maximum(low, high)], 1)
    selected, count = _nms_kernel(boxes, tf.reshape(scores, [-1]), limit, max_overlap, SUPPRESSED)
    return tf.expand_dims(selected[: tf.maximum(count, 1)], 0)


def kernel_is_exact(scores: tf.Tensor) -> tf.Tensor:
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
