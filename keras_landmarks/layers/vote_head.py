from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Float32Layer, Shape, register

# Few cells are near a landmark, so probabilities start low. That saves the first training steps.
INITIAL_LOGIT = -4.0


@register
class VoteHead(Float32Layer):
    """Predicts for each cell of 2D or 3D features whether a landmark is near, and its offset.

    Each landmark has a sigmoid of its own, so landmarks may lie closer together than `radius`.

    Args:
        num_landmarks: The number of landmarks, K.
        radius: How far votes reach. It only scales the offsets to keep the weights near 1, so the
            value in input voxels that `VoteLoss` takes works here at any stride.

    Shapes:
        (B, *S, C) -> {"probabilities": (B, *S, K), "offsets": (B, *S, D * K)}
        Offsets are in cells of the features' grid, with channel = axis * K + landmark.

    Example:
        >>> tuple(VoteHead(5, radius=4)(np.ones((1, 8, 6, 4, 16)))["offsets"].shape)
        (1, 8, 6, 4, 15)
    """

    def __init__(self, num_landmarks: int, *, radius: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if num_landmarks < 1 or not radius > 0:
            raise ValueError(
                f"num_landmarks and radius must be positive. Received: {num_landmarks} and {radius}"
            )
        self.num_landmarks = int(num_landmarks)
        self.radius = float(radius)

    def build(self, features_shape: Shape) -> None:
        if len(features_shape) not in (4, 5):
            raise ValueError(
                f"Expected (batch, 2 or 3 spatial axes, channels). Received: {features_shape}"
            )
        widths = self.num_landmarks, self.num_landmarks * (len(features_shape) - 2)
        small = {"class_name": "RandomNormal", "config": {"stddev": 0.01}}
        self.probability_kernel, self.offset_kernel = (
            self.add_weight((features_shape[-1], width), small, name=f"{name}_kernel")
            for name, width in zip(("probability", "offset"), widths, strict=True)
        )
        self.probability_bias = self.add_weight(
            widths[:1], keras.initializers.Constant(INITIAL_LOGIT), name="probability_bias"
        )
        self.offset_bias = self.add_weight(widths[1:], "zeros", name="offset_bias")

    def call(self, features: Tensor) -> dict[str, Tensor]:
        *grid, channels = sizes(features)
        cells = ops.reshape(features, [-1, channels])
        logits = ops.matmul(cells, self.probability_kernel) + self.probability_bias
        offsets = (ops.matmul(cells, self.offset_kernel) + self.offset_bias) * self.radius
        return {
            "probabilities": ops.reshape(ops.sigmoid(logits), [*grid, logits.shape[-1]]),
            "offsets": ops.reshape(offsets, [*grid, offsets.shape[-1]]),
        }

    def compute_output_shape(self, features_shape: Shape) -> dict[str, Shape]:
        grid, rank = features_shape[:-1], len(features_shape) - 2
        return {
            "probabilities": (*grid, self.num_landmarks),
            "offsets": (*grid, rank * self.num_landmarks),
        }
