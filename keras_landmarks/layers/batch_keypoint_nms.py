from typing import Any

import keras

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.candidates import SeparateCandidates
from keras_landmarks.layers._base import register
from keras_landmarks.layers._nms_base import BaseNMS


@register
class BatchKeypointNMS(BaseNMS):
    """Exact greedy non-maximum suppression in each image, with keypoints carried along.

    Each candidate takes its highest-scoring class, and ties go to the lower index. A candidate with
    a non-finite box or score is dropped, and a non-finite keypoint becomes (0, 0, 0).

    Args:
        iou_threshold: A candidate is dropped when a better one overlaps it by more than this.
        score_threshold: A candidate needs a score above this.
        max_detections: The most detections kept in each image, and the length of the outputs.
        class_agnostic: Whether candidates of different classes suppress each other.
        classes: The classes to keep. It applies after each candidate's best class is chosen.
        metric: "iou" of the boxes, or "oks": COCO's keypoint similarity over all keypoints, at
            the mean of the two box areas.
        sigmas: For "oks", one for each keypoint.

    Call arguments:
        boxes: (B, N, 4) as x1, y1, x2, y2.
        scores: (B, N, C).
        keypoints: (B, N, K, 3) as x, y, confidence.
        iou_threshold, score_threshold: Optional tensors that replace the layer's own, each with
            one value or one for each image.

    Returns:
        "boxes" (B, D, 4), "scores" (B, D), "classes" (B, D), "keypoints" (B, D, K, 3) and
        "num_detections" (B,), best first. D is `max_detections`. Padding is zero, with class -1.

    Example:
        >>> boxes = keras.ops.array([[[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]]])
        >>> scores = keras.ops.array([[[0.5], [0.75], [1.0]]])
        >>> found = BatchKeypointNMS(max_detections=3)(boxes, scores, keras.ops.ones((1, 3, 5, 3)))
        >>> [keras.ops.convert_to_numpy(found[key]).tolist() for key in ("scores", "classes")]
        [[[1.0, 0.75, 0.0]], [[0, 0, -1]]]
    """

    def call(
        self,
        boxes: Tensor,
        scores: Tensor,
        keypoints: Tensor,
        iou_threshold: Tensor | None = None,
        score_threshold: Tensor | None = None,
    ) -> dict[str, Tensor]:
        inputs = [boxes, scores, keypoints]
        self._check_shapes(*inputs)
        return self.detect(SeparateCandidates, inputs, 1, iou_threshold, score_threshold)

    def compute_output_spec(
        self,
        boxes: keras.KerasTensor,
        scores: keras.KerasTensor,
        keypoints: keras.KerasTensor,
        iou_threshold: keras.KerasTensor | None = None,
        score_threshold: keras.KerasTensor | None = None,
    ) -> dict[str, keras.KerasTensor]:
        self._check_shapes(boxes, scores, keypoints)
        return self.detections_spec(boxes.shape[0], keypoints.shape[2])

    def _check_shapes(self, *inputs: Any) -> None:
        boxes, scores, keypoints = shapes = [tuple(x.shape) for x in inputs]
        if not (
            [len(shape) for shape in shapes] == [3, 3, 4]
            and (boxes[2], keypoints[3]) == (4, 3)
            and scores[2]
            and keypoints[2]
            and all(len({shape[axis] for shape in shapes} - {None}) <= 1 for axis in (0, 1))
        ):
            raise ValueError(
                "BatchKeypointNMS takes boxes (B, N, 4), scores (B, N, C) and keypoints "
                f"(B, N, K, 3), with C and K known. Received: {boxes}, {scores} and {keypoints}"
            )
        self.check_counts(scores[2], keypoints[2])
