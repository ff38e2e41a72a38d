from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._internals import METRIC_DIRECTION
from keras_landmarks.layers._base import register
from keras_landmarks.metrics._distance import DistanceMetric


@register
class SuccessRate(DistanceMetric):
    """The share of labelled points that are predicted within `radius`.

    Args:
        radius: In the units of `spacing`.
        spacing: A voxel's size, for all axes or for each.

    Shapes:
        As for `MeanDistance`.

    Example:
        >>> float(SuccessRate(2)(np.zeros((1, 2, 2)), np.array([[[1, 1], [3, 0]]])))
        0.5
    """

    def __init__(
        self,
        radius: float,
        *,
        spacing: float | Sequence[float] = 1.0,
        name: str = "success_rate",
        **kwargs: Any,
    ) -> None:
        super().__init__(spacing=spacing, name=name, **kwargs)
        self.radius = radius
        setattr(self, METRIC_DIRECTION, "up")

    def score(self, distances: Tensor) -> Tensor:
        return ops.cast(distances <= self.radius, "float32")
