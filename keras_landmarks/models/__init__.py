"""End-to-end models and backbones. Importing this registers every class for `load_model`."""

from keras_landmarks import layers, losses, metrics  # noqa: F401
from keras_landmarks._geometry.anatomy import Anatomy, ImageAnatomy
from keras_landmarks.models.image_landmarker import ImageLandmarker
from keras_landmarks.models.instance_segmenter import InstanceSegmenter
from keras_landmarks.models.pose_detector import PoseDetector
from keras_landmarks.models.resnet import resnet
from keras_landmarks.models.scan_landmarker import ScanLandmarker
from keras_landmarks.models.sliding_window import SlidingWindow
from keras_landmarks.models.to_fully_convolutional import to_fully_convolutional
from keras_landmarks.models.unet import unet
from keras_landmarks.models.vote_landmarker import VoteLandmarker

__all__ = [
    "Anatomy",
    "ImageAnatomy",
    "ImageLandmarker",
    "InstanceSegmenter",
    "PoseDetector",
    "ScanLandmarker",
    "SlidingWindow",
    "VoteLandmarker",
    "resnet",
    "to_fully_convolutional",
    "unet",
]
