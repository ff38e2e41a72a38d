"""The options that both NMS layers share."""

import operator
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, nms
from keras_landmarks._ops.suppression import Job, Reader, Rules
from keras_landmarks.layers._base import Float32Layer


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

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # Keras's bookkeeping would take a third of the time for one image, and it is not needed
        # for eager tensors and a layer without weights.
        if self.built and not kwargs and all(map(nms.can_skip_keras, args)):
            return dict(nms.call_directly(self, *args))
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
        inputs: Sequence[Tensor],
        anchor_axis: int,
        iou_threshold: Any,
        score_threshold: Any,
    ) -> dict[str, Tensor]:
        job = Job(read, anchor_axis, self.rules, self.iou_threshold, self.score_threshold)
        given = {"max_overlap": iou_threshold, "min_score": score_threshold}
        thresholds = {
            name: ops.reshape(_as_float32(x), (-1,)) for name, x in given.items() if x is not None
        }
        return dict(nms.suppress(job, [_as_float32(x) for x in inputs], thresholds))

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


def _as_float32(values: Any) -> Tensor:
    is_ready = ops.is_tensor(values) and keras.backend.standardize_dtype(values.dtype) == "float32"
    return values if is_ready else ops.cast(values, "float32")
