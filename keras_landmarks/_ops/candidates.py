"""Reads a detector's output, touching boxes and keypoints only at the candidates asked for.

Indices are (B, M), as `_backend/nms_problem.py` describes them.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import keras
import numpy as np

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.array_ops import ops_for


class Candidates(Protocol):
    def dense_scores(self) -> tuple[Tensor, int]:
        """(B, C, N) or (B, N, C), and the axis of C. Only the scores are read at every anchor."""

    def corners_and_scores(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """(4, B, M) as x1, y1, x2, y2, and (C, B, M)."""

    def keypoints(self, indices: Tensor) -> Tensor:
        """(B, M, K, 3)"""


class SeparateCandidates:
    """Boxes (B, N, 4), scores (B, N, C) and keypoints (B, N, K, 3)."""

    def __init__(self, boxes: Tensor, scores: Tensor, keypoints: Tensor) -> None:
        self._boxes, self._scores, self._keypoints = boxes, scores, keypoints

    def dense_scores(self) -> tuple[Tensor, int]:
        return self._scores, 2

    def corners_and_scores(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        ops = ops_for(indices)
        corners, scores = (_rows(values, indices) for values in (self._boxes, self._scores))
        return ops.transpose(corners, (2, 0, 1)), ops.transpose(scores, (2, 0, 1))

    def keypoints(self, indices: Tensor) -> Tensor:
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

    def __call__(self, raw: Tensor) -> "YoloCandidates":
        return YoloCandidates(raw, self)


class YoloCandidates:
    """One tensor, (B, channels, N) or (B, N, channels). Transposing it would be slow."""

    def __init__(self, raw: Tensor, layout: YoloLayout) -> None:
        self._raw, self._layout, self._ops = raw, layout, ops_for(raw)
        self._flat = _flatten_nonempty(raw, layout.channels)
        self._step, self._skipped = 1, None
        # One image of a known size is a table with a column for each anchor, and needs no offsets.
        is_table = layout.channels_first and raw.shape[0] == 1 and raw.shape[2]
        self._table = self._ops.squeeze(raw, 0) if is_table else None
        if layout.channels_first:
            batch, channels, self._step = self._ops.shape(raw)
            if raw.shape[0] != 1:
                skipped = self._ops.arange(batch) * ((channels - 1) * self._step)
                self._skipped = self._ops.expand_dims(skipped, 1)

    def dense_scores(self) -> tuple[Tensor, int]:
        ops, end = self._ops, self._layout.first_keypoint
        if self._layout.channels_first:
            # A gather copies whole rows at a time, which makes it faster than a slice.
            return self._with_objectness(ops.gather(self._raw, ops.arange(4, end), 1), 1), 1
        return self._with_objectness(self._raw[:, :, 4:end], 2), 2

    def corners_and_scores(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        ops, end = self._ops, self._layout.first_keypoint
        if self._table is None:
            channels = ops.reshape(ops.arange(end), (end, 1, 1))
            planes = ops.read(self._flat, self._starts(indices) + channels * self._step)
        else:
            planes = ops.gather(self._table[:end], indices, 1)
        centres, extents, scores = ops.split_sizes(planes, (2, 2, end - 4))
        if self._layout.is_normalized("boxes"):
            factors = ops.constant(self._to_pixels()[:2, None, None])
            centres, extents = centres * factors, extents * factors
        half = extents * 0.5
        return ops.concatenate([centres - half, centres + half]), self._with_objectness(scores, 0)

    def keypoints(self, indices: Tensor) -> Tensor:
        ops, layout = self._ops, self._layout
        shape = (layout.num_keypoints, layout.keypoint_values)
        if self._table is None:
            channels = ops.reshape(ops.arange(layout.first_keypoint, layout.channels), shape)
            # The CPU prefetches regular steps, so reading by candidate is twice as fast.
            starts = ops.expand_dims(ops.expand_dims(self._starts(indices), 2), 3)
            keypoints = ops.read(self._flat, starts + channels * self._step)
        else:
            planes = ops.gather(self._table, indices, 1)[layout.first_keypoint :]
            keypoints = ops.reshape(ops.transpose(planes, (1, 2, 0)), (1, -1, *shape))
        if layout.keypoint_values == 2:
            keypoints = ops.concatenate([keypoints, ops.ones_like(keypoints[:, :, :, :1])], 3)
        if layout.is_normalized("keypoints"):
            return keypoints * ops.constant(self._to_pixels())
        return keypoints

    def _starts(self, indices: Tensor) -> Tensor:
        """The flat position of each candidate's channel 0. Its channels are `_step` apart."""
        if not self._layout.channels_first:
            return indices * self._layout.channels
        return indices if self._skipped is None else indices + self._skipped

    def _with_objectness(self, scores: Tensor, axis: int) -> Tensor:
        if not self._layout.objectness:
            return scores
        objectness, scores = self._ops.split_sizes(scores, (1, self._layout.num_classes), axis)
        return objectness * scores

    def _to_pixels(self) -> np.ndarray:
        """Factors for x, y and a confidence."""
        height, width = self._layout.normalized_to or (1, 1)
        return np.array([width, height, 1], "float32")


def _rows(values: Tensor, indices: Tensor) -> Tensor:
    """(B, N, *F) -> (B, M, *F)"""
    ops, row = ops_for(values), tuple(values.shape[2:])
    return ops.gather(ops.reshape(_flatten_nonempty(values, math.prod(row)), (-1, *row)), indices)


def _flatten_nonempty(values: Tensor, row: int) -> Tensor:
    """Flattens, and pads an empty tensor to `row` zeros so that candidate 0 can always be read."""
    flat, shape = ops_for(values).reshape(values, (-1,)), tuple(values.shape)
    if 0 in shape:
        return keras.ops.pad(flat, [[0, row]])
    if None in shape[1:]:
        return keras.ops.pad(flat, [[0, keras.ops.maximum(row - keras.ops.size(flat), 0)]])
    return flat
