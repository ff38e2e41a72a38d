"""The options that both NMS layers share, and the cached graph that their eager calls run."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._ops.candidates import Candidates
from keras_landmarks._ops.suppression import Rules, Threshold, suppress
from keras_landmarks.layers._base import Float32Layer, Shape

Reader = Callable[..., Candidates]


class BaseNMS(Float32Layer):
    def __init__(
        self,
        *,
        iou_threshold: float = 0.45,
        score_threshold: float = 0.25,
        max_detections: int = 300,
        class_agnostic: bool = False,
        classes: Sequence[int] | None = None,
        metric: str = "iou",
        sigmas: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not 0 <= iou_threshold <= 1:
            raise ValueError(f"iou_threshold lies between 0 and 1. Received: {iou_threshold}")
        if np.isnan(score_threshold):
            raise ValueError(f"score_threshold must be a number. Received: {score_threshold}")
        if max_detections < 1:
            raise ValueError(f"max_detections must be positive. Received: {max_detections}")
        if metric not in ("iou", "oks"):
            raise ValueError(f'metric is "iou" or "oks". Received: {metric!r}')
        if metric == "oks" and sigmas is None:
            raise ValueError('metric="oks" needs sigmas, one for each keypoint.')
        if sigmas is not None and not (np.ndim(sigmas) == 1 and np.all(np.array(sigmas) > 0)):
            raise ValueError(f"sigmas is a list of positive numbers. Received: {sigmas}")
        self.iou_threshold = float(iou_threshold)
        self.score_threshold = float(score_threshold)
        self.rules = Rules(
            operator.index(max_detections),
            bool(class_agnostic),
            None if classes is None else tuple(map(operator.index, classes)),
            metric,
            None if sigmas is None else tuple(map(float, sigmas)),
        )
        # The number of candidates depends on the data, which XLA cannot compile.
        self.supports_jit = False

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # Keras's bookkeeping would take a third of the time for one image, and it is not needed
        # for eager tensors and a layer without weights.
        concrete = tf.executing_eagerly() and all(isinstance(x, tf.Tensor) for x in args)
        if self.built and concrete and not kwargs:
            return self.call(*args)
        return super().__call__(*args, **kwargs)

    def check_counts(self, num_classes: int, num_keypoints: int) -> None:
        classes, sigmas = self.rules.classes, self.rules.sigmas
        if classes is not None and not set(classes) <= set(range(num_classes)):
            raise ValueError(
                f"The classes are numbered 0 to {num_classes - 1}. Received classes: {classes}"
            )
        if sigmas is not None and len(sigmas) != num_keypoints:
            raise ValueError(
                f"sigmas needs one value for each of the {num_keypoints} keypoints. "
                f"Received {len(sigmas)}: {sigmas}"
            )

    def detect(
        self,
        read: Reader,
        inputs: Sequence[tf.Tensor],
        anchor_axis: int,
        iou_threshold: Any,
        score_threshold: Any,
    ) -> dict[str, tf.Tensor]:
        """`read` wraps the inputs as `Candidates`. It must be hashable, to key the graph cache."""
        inputs = [x if x.dtype == tf.float32 else tf.cast(x, tf.float32) for x in inputs]
        thresholds = [
            float(own) if given is None else tf.reshape(tf.cast(given, tf.float32), [-1])
            for own, given in [
                (self.iou_threshold, iou_threshold),
                (self.score_threshold, score_threshold),
            ]
        ]
        if not tf.executing_eagerly():
            return suppress(read(*inputs), self.rules, *thresholds)
        free = (anchor_axis,) if inputs[0].shape[0] == 1 else (0, anchor_axis)
        shapes = tuple(
            tuple(None if axis in free else size for axis, size in enumerate(x.shape))
            for x in inputs
        )
        fixed = tuple(x if isinstance(x, float) else None for x in thresholds)
        graph = _graph(read, self.rules, shapes, fixed)
        return graph(*inputs, *(x for x in thresholds if not isinstance(x, float)))

    def detections_spec(self, batch: int | None, num_keypoints: int) -> dict[str, Any]:
        rows = (batch, self.rules.max_detections)
        return {
            "boxes": keras.KerasTensor((*rows, 4), "float32"),
            "scores": keras.KerasTensor(rows, "float32"),
            "classes": keras.KerasTensor(rows, "int32"),
            "keypoints": keras.KerasTensor((*rows, num_keypoints, 3), "float32"),
            "num_detections": keras.KerasTensor((batch,), "int32"),
        }

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "iou_threshold": self.iou_threshold,
            "score_threshold": self.score_threshold,
            **asdict(self.rules),
        }


@lru_cache(maxsize=32)
def _graph(
    read: Reader, rules: Rules, shapes: tuple[Shape, ...], fixed: tuple[float | None, ...]
) -> Callable[..., dict[str, tf.Tensor]]:
    """A graph for one image or any batch, with any number of anchors. Eager ops are far slower.

    It takes the inputs, then a tensor for each threshold that is None in `fixed`.
    """

    @tf.function(autograph=False)
    def run(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        given = iter(tensors[len(shapes) :])
        thresholds: list[Threshold] = [next(given) if x is None else x for x in fixed]
        return suppress(read(*tensors[: len(shapes)]), rules, *thresholds)

    return run.get_concrete_function(*map(tf.TensorSpec, [*shapes, *[[None]] * fixed.count(None)]))
