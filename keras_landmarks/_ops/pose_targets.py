"""The training targets of each cell, from the labelled objects of its image."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from keras_landmarks._geometry.letterbox import to_canvas

FAR = 1e12


class Objects(NamedTuple):
    """The labels of a batch. All values are finite, and each image has at least one row."""

    boxes: tf.Tensor  # (B, M, 4)
    points: tf.Tensor  # (B, M, K, 2)
    labelled: tf.Tensor  # (B, M, K)
    classes: tf.Tensor  # (B, M)
    scales: tf.Tensor  # (B, M), the square root of the area
    present: tf.Tensor  # (B, M), False for padding
    single: tf.Tensor  # (B, M), False for crowds and for objects without a labelled keypoint


def labels_on_canvas(
    labels: Mapping[str, tf.Tensor], scale: tf.Tensor, offset: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Maps labels onto a letterbox canvas, by its (B, 2) `scale` and `offset`."""
    boxes, keypoints = _boxes_and_keypoints(labels)
    scale, offset = scale[:, None], offset[:, None]
    points = to_canvas(keypoints[..., :2], scale[:, None], offset[:, None])
    moved = {
        **labels,
        "boxes": to_canvas(boxes, tf.tile(scale, [1, 1, 2]), tf.tile(offset, [1, 1, 2])),
        "keypoints": tf.concat([points, keypoints[..., 2:]], -1),
    }
    if "areas" in labels:
        moved["areas"] = tf.cast(labels["areas"], tf.float32) * tf.reduce_prod(scale, -1)
    return moved


def read_objects(labels: Mapping[str, tf.Tensor], num_keypoints: int) -> Objects:
    boxes, keypoints = _boxes_and_keypoints(labels)
    if keypoints.shape[2] not in (None, num_keypoints):
        raise ValueError(
            f"Expected labels with {num_keypoints} keypoints. Received shape: {keypoints.shape}"
        )
    zeros = tf.zeros_like(boxes[..., 0])
    classes, crowd, areas = (
        tf.cast(labels.get(key, zeros), tf.float32) for key in ("classes", "crowd", "areas")
    )
    boxes, keypoints, classes, crowd, areas = (
        tf.pad(x, [[0, 0], [0, 1]] + [[0, 0]] * (x.shape.rank - 2))
        for x in (boxes, keypoints, classes, crowd, areas)
    )
    extents = boxes[..., 2:] - boxes[..., :2]
    present = (classes >= 0) & (tf.reduce_sum(extents, -1) > 0)
    present &= tf.reduce_all(tf.math.is_finite(boxes), -1)
    labelled = tf.reduce_all(tf.math.is_finite(keypoints), -1) & present[..., None]
    labelled &= tf.reduce_all(keypoints[..., 2:] > 0, -1) & (crowd == 0)[..., None]
    areas = tf.where(areas > 0, areas, tf.reduce_prod(tf.maximum(extents, 1.0), -1))
    return Objects(
        boxes=tf.where(present[..., None], boxes, 0.0),
        points=tf.where(labelled[..., None], keypoints[..., :2], 0.0),
        labelled=labelled,
        classes=tf.cast(classes, tf.int32),
        scales=tf.sqrt(tf.where(present, areas, 1.0)),
        present=present,
        single=tf.reduce_any(labelled, -1),
    )


def nearest(centres: tf.Tensor, points: tf.Tensor, radii: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of (N, 2) cells, the index (..., N) of the nearest of (..., M, 2) points, in units
    of that point's radius, and whether the cell is within it. A radius of 0 is never near."""
    across = centres[:, 0, None] - points[..., None, :, 0]
    down = centres[:, 1, None] - points[..., None, :, 1]
    weights = tf.where(radii > 0, 1 / tf.square(radii), FAR)[..., None, :]
    distances = (tf.square(across) + tf.square(down) + 1e-6) * weights
    return tf.argmin(distances, -1, tf.int32), tf.reduce_min(distances, -1) <= 1


def inside_boxes(centres: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """(N, 2) and (B, M, 4) -> (B, N, M) as 0 or 1."""
    x, y = centres[:, 0, None], centres[:, 1, None]
    left, top, right, bottom = tf.unstack(boxes[:, None], 4, axis=-1)
    return tf.cast((x > left) & (x < right) & (y > top) & (y < bottom), tf.float32)


def _boxes_and_keypoints(labels: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    if not {"boxes", "keypoints"} <= labels.keys():
        raise ValueError(f'Labels need "boxes" and "keypoints". Received: {sorted(labels)}')
    boxes, keypoints = (tf.cast(labels[key], tf.float32) for key in ("boxes", "keypoints"))
    if boxes.shape.rank != 3 or keypoints.shape.rank != 4 or keypoints.shape[3] not in (2, 3):
        raise ValueError(
            "Expected boxes (B, M, 4) and keypoints (B, M, K, 2 or 3). "
            f"Received shapes: {boxes.shape} and {keypoints.shape}"
        )
    return boxes, keypoints
