"""Reads a detector's output, touching boxes and keypoints only at the candidates asked for.

A candidate's index is `image * N + anchor`, and indices come as (B, M), one row for each image.
Padding may hold an index of an earlier image. Reading it gives meaningless values, but no error.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import tensorflow as tf

from keras_landmarks._ops.tensors import sizes


class Candidates(Protocol):
    def dense_scores(self) -> tuple[tf.Tensor, int]:
        """(B, C, N) or (B, N, C), and the axis of C. Only the scores are read at every anchor."""

    def corners_and_scores(self, indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """(4, B, M) as x1, y1, x2, y2, and (C, B, M)."""

    def keypoints(self, indices: tf.Tensor) -> tf.Tensor:
        """(B, M, K, 3)"""


class SeparateCandidates:
    """Boxes (B, N, 4), scores (B, N, C) and keypoints (B, N, K, 3)."""

    def __init__(self, boxes: tf.Tensor, scores: tf.Tensor, keypoints: tf.Tensor) -> None:
        self._boxes, self._scores, self._keypoints = boxes, scores, keypoints

    def dense_scores(self) -> tuple[tf.Tensor, int]:
        return self._scores, 2

    def corners_and_scores(self, indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        corners, scores = (_rows(values, indices) for values in (self._boxes, self._scores))
        return tf.transpose(corners, [2, 0, 1]), tf.transpose(scores, [2, 0, 1])

    def keypoints(self, indices: tf.Tensor) -> tf.Tensor:
        return _rows(self._keypoints, indices)


@dataclass(frozen=True)
class YoloLayout:
    """An anchor's channels: centre x, y, width, height, [objectness], classes, keypoints."""

    num_keypoints: int
    num_classes: int = 1
    objectness: bool = False
    channels_first: bool = True
    keypoint_values: int = 3
    normalized_to: tuple[int, int] | None = None
    #: What `normalized_to` applies to: "all", "boxes" or "keypoints".
    normalized: str = "all"

    def is_normalized(self, part: str) -> bool:
        return self.normalized_to is not None and self.normalized in ("all", part)

    @property
    def first_keypoint(self) -> int:
        return 4 + self.objectness + self.num_classes

    @property
    def channels(self) -> int:
        return self.first_keypoint + self.num_keypoints * self.keypoint_values

    def __call__(self, raw: tf.Tensor) -> "YoloCandidates":
        return YoloCandidates(raw, self)


class YoloCandidates:
    """One tensor, (B, channels, N) or (B, N, channels). Transposing it would be slow."""

    def __init__(self, raw: tf.Tensor, layout: YoloLayout) -> None:
        self._raw, self._layout = raw, layout
        self._flat = _flatten_nonempty(raw, layout.channels)
        if layout.channels_first:
            batch, channels, self._step = sizes(raw)
            self._skipped = tf.expand_dims(tf.range(batch) * ((channels - 1) * self._step), 1)
        else:
            self._step = 1

    def dense_scores(self) -> tuple[tf.Tensor, int]:
        end = self._layout.first_keypoint
        if self._layout.channels_first:
            # A gather copies whole rows at a time, which makes it faster than a slice.
            return self._with_objectness(tf.gather(self._raw, tf.range(4, end), axis=1), 1), 1
        return self._with_objectness(self._raw[:, :, 4:end], 2), 2

    def corners_and_scores(self, indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        end = self._layout.first_keypoint
        channels = tf.reshape(tf.range(end), [end, 1, 1])
        planes = _read(self._flat, self._starts(indices) + channels * self._step)
        centres, extents, scores = tf.split(planes, [2, 2, end - 4])
        if self._layout.is_normalized("boxes"):
            factors = self._to_pixels()[:2, None, None]
            centres, extents = centres * factors, extents * factors
        half = extents * 0.5
        return tf.concat([centres - half, centres + half], 0), self._with_objectness(scores, 0)

    def keypoints(self, indices: tf.Tensor) -> tf.Tensor:
        layout = self._layout
        shape = (layout.num_keypoints, layout.keypoint_values)
        channels = tf.reshape(tf.range(layout.first_keypoint, layout.channels), shape)
        # The CPU prefetches regular steps, so reading by candidate is twice as fast as by channel.
        starts = tf.expand_dims(tf.expand_dims(self._starts(indices), 2), 3)
        keypoints = _read(self._flat, starts + channels * self._step)
        if layout.keypoint_values == 2:
            keypoints = tf.concat([keypoints, tf.ones_like(keypoints[:, :, :, :1])], 3)
        return keypoints * self._to_pixels() if layout.is_normalized("keypoints") else keypoints

    def _starts(self, indices: tf.Tensor) -> tf.Tensor:
        """The flat position of each candidate's channel 0. Its channels are `_step` apart."""
        layout = self._layout
        return indices + self._skipped if layout.channels_first else indices * layout.channels

    def _with_objectness(self, scores: tf.Tensor, axis: int) -> tf.Tensor:
        if not self._layout.objectness:
            return scores
        objectness, scores = tf.split(scores, [1, self._layout.num_classes], axis)
        return objectness * scores

    def _to_pixels(self) -> np.ndarray:
        """Factors for x, y and a confidence."""
        height, width = self._layout.normalized_to or (1, 1)
        return np.array([width, height, 1], "float32")


def _rows(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """(B, N, *F) -> (B, M, *F)"""
    row = values.shape[2:]
    return tf.gather(tf.reshape(_flatten_nonempty(values, row.num_elements()), [-1, *row]), indices)


def _read(flat: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    # For single values, `tf.gather` takes nearly twice as long.
    return tf.gather_nd(flat, tf.expand_dims(offsets, -1))


def _flatten_nonempty(values: tf.Tensor, row: int) -> tf.Tensor:
    """Flattens, and pads an empty tensor to `row` zeros so that candidate 0 can always be read."""
    flat = tf.reshape(values, [-1])
    if None not in values.shape[1:] and 0 not in values.shape:
        return flat
    return tf.pad(flat, [[0, tf.maximum(row - tf.size(flat), 0)]])
