from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import keras

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.letterbox import height_and_width
from keras_landmarks._ops.candidates import YoloLayout
from keras_landmarks.layers._base import Shape, register
from keras_landmarks.layers._nms_base import BaseNMS


@register
class YoloPoseNMS(BaseNMS):
    """Detections from the raw output of a YOLO-pose network, by `BatchKeypointNMS`'s rules.

    Each anchor holds centre x, y, width, height, [objectness], class scores, then keypoints.
    Only the scores are read at every anchor. With IoU, keypoints are read only for detections.

    Args:
        num_keypoints, num_classes: What the network was trained with.
        objectness: True for YOLOv5 and v7. The score is then objectness times class score.
        channels_first: True for (B, channels, N), as YOLOv8 and 11 give; False for rows.
        keypoint_values: 3 for x, y, confidence. With 2, every confidence is returned as 1.
        normalized_to: The network's input (height, width), if its coordinates run from 0 to 1.
            The results are in pixels either way.
        normalized: Which coordinates run from 0 to 1: "all", "boxes" or "keypoints". YOLOv8's
            TFLite exports have normalised boxes, but keypoints in pixels.
        **options: The arguments of `BatchKeypointNMS`.

    Shapes:
        layer(raw) -> the dictionary of `BatchKeypointNMS`, with the same optional thresholds.

    Example:
        >>> import numpy as np
        >>> raw = np.zeros((1, 56, 8400), "float32")
        >>> raw[0, :5, 7] = 320, 320, 100, 200, 0.9
        >>> keras.ops.convert_to_numpy(YoloPoseNMS(17)(raw)["boxes"])[0, 0].tolist()
        [270.0, 220.0, 370.0, 420.0]
    """

    def __init__(
        self,
        num_keypoints: int,
        *,
        num_classes: int = 1,
        objectness: bool = False,
        channels_first: bool = True,
        keypoint_values: int = 3,
        normalized_to: int | Sequence[int] | None = None,
        normalized: str = "all",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if min(num_keypoints, num_classes) < 1:
            raise ValueError(
                "num_keypoints and num_classes must be positive. "
                f"Received: {num_keypoints} and {num_classes}"
            )
        if keypoint_values not in (2, 3):
            raise ValueError(f"keypoint_values is 2 or 3. Received: {keypoint_values}")
        if normalized not in ("all", "boxes", "keypoints"):
            raise ValueError(
                f'normalized is "all", "boxes" or "keypoints". Received: {normalized!r}'
            )
        if normalized != "all" and normalized_to is None:
            raise ValueError(f"normalized={normalized!r} needs normalized_to, the input's size.")
        self.check_counts(num_classes, num_keypoints)
        self.layout = YoloLayout(
            int(num_keypoints),
            int(num_classes),
            bool(objectness),
            bool(channels_first),
            int(keypoint_values),
            None if normalized_to is None else height_and_width(normalized_to, "normalized_to"),
            normalized,
        )

    def call(
        self,
        raw: Tensor,
        iou_threshold: Tensor | None = None,
        score_threshold: Tensor | None = None,
    ) -> dict[str, Tensor]:
        self._check_shape(tuple(raw.shape))
        anchor_axis = 2 if self.layout.channels_first else 1
        return self.detect(self.layout, [raw], anchor_axis, iou_threshold, score_threshold)

    def compute_output_spec(
        self,
        raw: keras.KerasTensor,
        iou_threshold: keras.KerasTensor | None = None,
        score_threshold: keras.KerasTensor | None = None,
    ) -> dict[str, keras.KerasTensor]:
        self._check_shape(raw.shape)
        return self.detections_spec(raw.shape[0], self.layout.num_keypoints)

    def _check_shape(self, shape: Shape) -> None:
        layout = self.layout
        axis = 1 if layout.channels_first else 2
        if len(shape) == 3 and shape[axis] == layout.channels:
            return
        expected = f"(B, {layout.channels}, N)" if axis == 1 else f"(B, N, {layout.channels})"
        transposed = len(shape) == 3 and shape[3 - axis] == layout.channels
        raise ValueError(
            f"YoloPoseNMS expects {expected}: 4 for the box, {int(layout.objectness)} for "
            f"objectness, {layout.num_classes} for classes and {layout.num_keypoints} x "
            f"{layout.keypoint_values} for keypoints. Received: {shape}"
            + (f". Try channels_first={not layout.channels_first}." if transposed else "")
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **asdict(self.layout)}
