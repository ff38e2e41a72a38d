"""What users call the parts of a data set."""

from keras_landmarks.io.splits import SPLIT_NAMES

__all__ = ["SPLIT_NAMES"]
