from itertools import accumulate
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.grids import cell_centres
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Float32Layer, Shape, register

# A zoom, the box's centre, and its width and height.
BOX_CHANNELS = 5
MAX_LOG_ZOOM = 5.0
# Nearly every cell is background, so scores start at 0.02.
START_LOGIT = -4.0
# If all objects head one way, the labels cannot tell the offset, and this holds it at zero.
OFFSET_PRIOR = 0.01


@register
class PoseHead(Float32Layer):
    """Predicts one candidate object in each cell of a feature map, for `BatchKeypointNMS`.

    Each cell also predicts a scale factor, so one grid serves objects of very different sizes.
    `PoseLoss` trains it.

    Args:
        num_keypoints: The number of keypoints, K.
        num_classes: The number of classes, C.
        stride: The size of a cell, in input pixels.
        object_size: The side of a typical object in input pixels. Boxes start at this size.
        label_offset: Whether to learn one shift, and give it as "label_offset" (B, 2).

    Shapes:
        (B, H, W, F) -> with N = H * W, and coordinates as (x, y) input pixels:
        "boxes" (B, N, 4), "scores" (B, N, C), "keypoints" (B, N, K, 3), and for the loss
        "logits" (B, N, C + K) of the scores and confidences, and the cells' "centres" (B, N, 2).
    """

    def __init__(
        self,
        num_keypoints: int,
        *,
        num_classes: int = 1,
        stride: int = 8,
        object_size: float = 64.0,
        label_offset: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if min(num_keypoints, num_classes, stride, object_size) <= 0:
            raise ValueError(
                "num_keypoints, num_classes, stride and object_size must be positive. "
                f"Received: {num_keypoints}, {num_classes}, {stride} and {object_size}"
            )
        self.num_keypoints = num_keypoints
        self.num_classes = num_classes
        self.stride = stride
        self.object_size = object_size
        self.label_offset = label_offset
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        channels = self.num_classes + 3 * self.num_keypoints + BOX_CHANNELS
        self.kernel = self.add_weight(
            name="kernel",
            shape=(1, 1, input_shape[-1], channels),
            initializer=keras.initializers.RandomNormal(stddev=0.01),
        )
        self.bias = self.add_weight(name="bias", shape=(channels,), initializer="zeros")
        if self.label_offset:
            prior = keras.regularizers.L2(OFFSET_PRIOR)
            self.shift = self.add_weight((2,), "zeros", regularizer=prior, name="shift")

    def call(self, features: Tensor) -> dict[str, Tensor]:
        batch, height, width, _ = sizes(features)
        classes, count = self.num_classes, self.num_keypoints
        raw = ops.conv(features, self.kernel, data_format="channels_last") + self.bias.value
        raw = ops.reshape(raw, [batch, height * width, self.bias.shape[0]])
        class_logits, keypoint_logits, zoom, shift, extent, offsets = ops.split(
            raw, list(accumulate([classes, count, 1, 2, 2])), -1
        )
        class_logits = class_logits + START_LOGIT
        centres = cell_centres(height, width, self.stride) + ops.zeros_like(shift)
        # In units of a quarter of the object's size, the raw outputs stay near 1.
        unit = self.object_size / 4 * ops.exp(ops.clip(zoom / 2, -MAX_LOG_ZOOM, MAX_LOG_ZOOM))
        middle, reach = centres + shift * unit, ops.abs(extent + 2) * unit
        offsets = ops.reshape(offsets * unit, [batch, height * width, count, 2])
        points = ops.expand_dims(centres, 2) + offsets
        learnt = (
            {"label_offset": ops.zeros_like(shift[:, 0]) + self.shift.value}
            if self.label_offset
            else {}
        )
        return learnt | {
            "boxes": ops.concatenate([middle - reach, middle + reach], -1),
            "scores": ops.sigmoid(class_logits),
            "keypoints": ops.concatenate(
                [points, ops.expand_dims(ops.sigmoid(keypoint_logits), -1)], -1
            ),
            "logits": ops.concatenate([class_logits, keypoint_logits], -1),
            "centres": centres,
        }

    def compute_output_shape(self, input_shape: Shape) -> dict[str, Shape]:
        batch, height, width, _ = input_shape
        rows = (batch, height * width if height and width else None)
        learnt: dict[str, Shape] = {"label_offset": (batch, 2)} if self.label_offset else {}
        return learnt | {
            "boxes": (*rows, 4),
            "scores": (*rows, self.num_classes),
            "keypoints": (*rows, self.num_keypoints, 3),
            "logits": (*rows, self.num_classes + self.num_keypoints),
            "centres": (*rows, 2),
        }
