"""tf.data pipelines, augmentation and generated phantoms."""

# ruff: noqa: E402
from keras_landmarks._environment import require_tensorflow

require_tensorflow("keras_landmarks.data")

from keras_landmarks._ops.augmentation import Augmentation
from keras_landmarks.data.landmark_crops import landmark_crops
from keras_landmarks.data.phantoms import make_phantom, write_phantoms
from keras_landmarks.data.pose_augmentation import PoseAugmentation
from keras_landmarks.data.pose_crops import pose_crops

__all__ = [
    "Augmentation",
    "PoseAugmentation",
    "landmark_crops",
    "make_phantom",
    "pose_crops",
    "write_phantoms",
]
