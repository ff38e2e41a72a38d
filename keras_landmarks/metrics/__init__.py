"""Metrics on decoded points."""

from keras_landmarks.metrics.mean_distance import MeanDistance
from keras_landmarks.metrics.success_rate import SuccessRate

__all__ = ["MeanDistance", "SuccessRate"]
