from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.grids import cells_to_xy, xy_to_cells
from keras_landmarks._ops.peaks import mean_shift
from keras_landmarks.layers._base import Float32Layer, register


@register
class KeypointRefine(Float32Layer):
    """Moves each detected keypoint towards the votes that nearby cells cast for that keypoint.

    Regression from a box's centre tells which object a keypoint belongs to, but the cells around
    the keypoint locate it more precisely.

    Args:
        stride: The size of a heatmap cell, in input pixels.
        bandwidth: The standard deviation, in cells, of the Gaussian that weights the votes.
        start_mass: The weight of the regressed position, as a number of votes.
        half_mass: If given, a confidence is capped by its votes: at 0.5 if there are this many.

    Shapes:
        layer(detections, heatmaps (B, H, W, K)), from an NMS layer and `VoteAggregation2D`
        -> detections of the same shapes. Padding stays zero.
    """

    def __init__(
        self,
        *,
        stride: int,
        bandwidth: float = 1.5,
        start_mass: float = 1.0,
        half_mass: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if min(stride, bandwidth, start_mass) <= 0:
            raise ValueError(
                "stride, bandwidth and start_mass must be positive. "
                f"Received: {stride}, {bandwidth} and {start_mass}"
            )
        self.stride = stride
        self.bandwidth = bandwidth
        self.start_mass = start_mass
        self.half_mass = half_mass

    def call(self, detections: dict[str, Tensor], heatmaps: Tensor) -> dict[str, Tensor]:
        keypoints = detections["keypoints"]
        shifted = mean_shift(
            heatmaps,
            xy_to_cells(keypoints[..., :2], self.stride),
            bandwidth=float(self.bandwidth),
            start_mass=float(self.start_mass),
        )
        real = ops.cast(detections["classes"] >= 0, "float32")
        points = cells_to_xy(shifted[..., :2], self.stride) * ops.expand_dims(
            ops.expand_dims(real, -1), -1
        )
        confidences = keypoints[..., 2:]
        if self.half_mass:
            support = ops.square(shifted[..., 2:] / self.half_mass)
            confidences = ops.minimum(confidences, support / (1 + support))
        return {**detections, "keypoints": ops.concatenate([points, confidences], -1)}

    def compute_output_spec(
        self, detections: dict[str, keras.KerasTensor], heatmaps: keras.KerasTensor
    ) -> dict[str, keras.KerasTensor]:
        return {name: keras.KerasTensor(x.shape, x.dtype) for name, x in detections.items()}
