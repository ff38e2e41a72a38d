from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._geometry.image_grid import cells_to_xy, xy_to_cells
from keras_landmarks._ops.mean_shift import mean_shift
from keras_landmarks.layers._base import Float32Layer, register, saves_arguments


@register
@saves_arguments
class KeypointRefine(Float32Layer):
    """Moves each detected keypoint to the votes that cells near it cast for that keypoint.

    Regression from a box's centre says whose keypoint it is; the cells around it know better
    where it is.

    Args:
        stride: Input pixels a cell of the heatmaps.
        bandwidth: The spread, in cells, of the Gaussian under which votes are averaged.
        start_mass: The number of votes that the regressed position is worth.

    Shapes:
        layer(detections, heatmaps (B, H, W, K)), from an NMS layer and `VoteAggregation2D`
        -> detections of the same shapes. Padding stays zero.
    """

    def __init__(
        self, *, stride: int, bandwidth: float = 1.5, start_mass: float = 1.0, **kwargs: Any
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

    def call(self, detections: dict[str, tf.Tensor], heatmaps: tf.Tensor) -> dict[str, tf.Tensor]:
        keypoints = detections["keypoints"]
        cells = mean_shift(
            heatmaps,
            xy_to_cells(keypoints[..., :2], self.stride),
            bandwidth=self.bandwidth,
            start_mass=self.start_mass,
        )
        real = tf.cast(detections["classes"] >= 0, tf.float32)
        points = cells_to_xy(cells, self.stride) * tf.expand_dims(tf.expand_dims(real, -1), -1)
        return {**detections, "keypoints": tf.concat([points, keypoints[..., 2:]], -1)}

    def compute_output_spec(
        self, detections: dict[str, keras.KerasTensor], heatmaps: keras.KerasTensor
    ) -> dict[str, keras.KerasTensor]:
        return {name: keras.KerasTensor(x.shape, x.dtype) for name, x in detections.items()}
