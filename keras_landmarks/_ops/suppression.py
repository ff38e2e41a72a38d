"""The rules of exact greedy non-maximum suppression, and the form of its output.

Each backend packs the candidates and runs the greedy loop in its own way, and asks these rules
everything else. `_backend/nms_problem.py` describes the methods that it calls.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from keras_landmarks._backend import Tensor
from keras_landmarks._backend.nms_problem import SUPPRESSED, Named, Problem, Rivalry, Shortlist
from keras_landmarks._ops import overlap
from keras_landmarks._ops.array_ops import ops_for
from keras_landmarks._ops.candidates import Candidates

#: A number, or a tensor with one value or one for each image.
Threshold: TypeAlias = float | Tensor
#: Wraps a layer's inputs. It must be hashable.
Reader: TypeAlias = Callable[..., Candidates]


@dataclass(frozen=True)
class Rules:
    max_detections: int
    class_agnostic: bool
    classes: tuple[int, ...] | None
    metric: str
    sigmas: tuple[float, ...] | None


class Job(NamedTuple):
    read: Reader
    anchor_axis: int
    rules: Rules
    max_overlap: float
    min_score: float

    def __call__(self, inputs: Sequence[Tensor], thresholds: Named) -> Problem:
        own = {"max_overlap": float(self.max_overlap), "min_score": float(self.min_score)}
        return Suppression(self.read(*inputs), self.rules, **{**own, **thresholds})


@dataclass(frozen=True)
class Suppression:
    candidates: Candidates
    rules: Rules
    max_overlap: Threshold
    min_score: Threshold

    @property
    def limit(self) -> int:
        return self.rules.max_detections

    def above_threshold(self) -> Tensor:
        scores, axis = self.candidates.dense_scores()
        ops, above = ops_for(scores), scores > _by_image(self.min_score, 3)
        return ops.any(above, axis) if scores.shape[axis] > 1 else ops.squeeze(above, axis)

    def shortlist(self, indices: Tensor, filled: Tensor) -> Shortlist:
        ops = ops_for(indices)
        corners, scores = self.candidates.corners_and_scores(indices)
        num_classes = scores.shape[0]
        usable = filled & ops.all(ops.is_finite(corners), 0)
        if num_classes == 1:
            scores, classes = ops.reshape(scores, ops.shape(indices)), None
            usable = usable & ops.is_finite(scores)
        else:
            scores = ops.where(ops.is_finite(scores), scores, SUPPRESSED)
            classes = ops.argmax(scores, 0)
            # PyTorch's `keras.ops.max` refuses an empty batch.
            scores = ops.sum(scores, 0) if 0 in tuple(scores.shape) else ops.max(scores, 0)
            usable = usable & (scores > _by_image(self.min_score, 2))
        if self.rules.classes is not None:
            wanted = ops.constant(np.isin(range(num_classes), self.rules.classes))
            usable = usable & (wanted if classes is None else ops.gather(wanted, classes))
        scores = ops.where(usable, scores, SUPPRESSED)
        return Shortlist(indices, scores, classes, ops.where(usable, corners, 0.0))

    def rivalry(self, shortlist: Shortlist) -> Rivalry:
        ops = ops_for(shortlist.indices)
        planes = overlap.signed_corners(shortlist.corners)
        area = overlap.box_area(planes)
        measure: Callable[..., Tensor] = overlap.box_iou
        if self.rules.metric == "oks":
            keypoints = ops.stop_gradient(self._finite_keypoints(shortlist.indices))
            planes = ops.concatenate(ops.unstack(ops.transpose(keypoints, (3, 2, 0, 1)))[:2])
            falloff = ops.constant(overlap.keypoint_falloff(self.rules.sigmas or ()))
            measure = partial(overlap.keypoint_similarity, falloff=falloff)
        count = planes.shape[0]
        table = ops.reshape(ops.concatenate([planes, area]), (count + 1, -1))
        classes, limit = self._rival_classes(shortlist), _by_image(self.max_overlap, 2)

        def look_up(best: Tensor) -> list[Tensor]:
            values = ops.gather(table, best, 1)
            return [values] if classes is None else [values, _take(classes, best)]

        def suppressed_by(chosen: list[Tensor]) -> Tensor:
            close = measure((planes, area), ops.split_sizes(chosen[0], (count, 1))) > limit
            return close if classes is None else close & (classes == chosen[1])

        return Rivalry(look_up, suppressed_by)

    def plain_iou_threshold(self, shortlist: Shortlist) -> Threshold | None:
        is_plain = self.rules.metric == "iou" and self._rival_classes(shortlist) is None
        return self.max_overlap if is_plain else None

    def columns(self, shortlist: Shortlist, selected: Tensor) -> Shortlist:
        ops, (indices, scores, classes, corners) = ops_for(selected), shortlist
        flat = selected
        if selected.shape[0] != 1:
            batch, width = ops.shape(indices)
            flat = selected + ops.expand_dims(ops.arange(batch) * width, 1)
        return Shortlist(
            _take(indices, flat),
            _take(scores, flat),
            None if classes is None else _take(classes, flat),
            ops.gather(ops.reshape(corners, (4, -1)), flat, 1),
        )

    def detections(self, kept: Shortlist, real: Tensor, pad: Callable[[Tensor], Tensor]) -> Named:
        ops = ops_for(real)
        ones = ops.cast(real, "int32")
        classes = ones if kept.classes is None else ones * (ops.cast(kept.classes, "int32") + 1)
        return {
            "boxes": pad(ops.transpose(kept.corners, (1, 2, 0))),
            "scores": pad(ops.where(real, kept.scores, 0.0)),
            "classes": pad(classes) - 1,
            "keypoints": pad(self._finite_keypoints(kept.indices, real)),
            "num_detections": ops.sum(ones, 1),
        }

    def _rival_classes(self, shortlist: Shortlist) -> Tensor | None:
        return None if self.rules.class_agnostic else shortlist.classes

    def _finite_keypoints(self, indices: Tensor, real: Tensor | None = None) -> Tensor:
        """A keypoint becomes (0, 0, 0) if any of its values is not finite, or it is not `real`."""
        ops, keypoints = ops_for(indices), self.candidates.keypoints(indices)
        kept = ops.all(ops.is_finite(keypoints), 3)
        kept = kept if real is None else kept & ops.expand_dims(real, 2)
        return ops.where(ops.expand_dims(kept, 3), keypoints, 0.0)


def _take(values: Tensor, flat_positions: Tensor) -> Tensor:
    ops = ops_for(values)
    return ops.gather(ops.reshape(values, (-1,)), flat_positions)


def _by_image(threshold: Threshold, rank: int) -> Threshold:
    if isinstance(threshold, float):
        return threshold
    return ops_for(threshold).reshape(threshold, (-1, *[1] * (rank - 1)))
