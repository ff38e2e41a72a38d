from collections.abc import Sequence
from typing import Any

from keras_landmarks._backend import Tensor
from keras_landmarks._internals import METRIC_DIRECTION
from keras_landmarks.layers._base import register
from keras_landmarks.metrics._distance import DistanceMetric


@register
class MeanDistance(DistanceMetric):
    """The mean distance between true and predicted points. NaN labels are left out.

    Args:
        spacing: The voxel size, for all axes or for each. Give it to measure in millimetres.

    Shapes:
        y_true, y_pred: (B, K, D), or dictionaries with that under "points".
        sample_weight: (B,) or (B, K).

    Example:
        >>> metric = MeanDistance(spacing=(0.5, 0.5, 2.5))
        >>> round(float(metric(np.zeros((1, 1, 3)), np.array([[[2, 0, 1]]]))), 3)
        2.693
    """

    def __init__(
        self, *, spacing: float | Sequence[float] = 1.0, name: str = "mean_distance", **kwargs: Any
    ) -> None:
        super().__init__(spacing=spacing, name=name, **kwargs)
        setattr(self, METRIC_DIRECTION, "down")

    def score(self, distances: Tensor) -> Tensor:
        return distances
