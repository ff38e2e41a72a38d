"""Files <-> arrays. Scans and their points are in LPS. Nothing here imports Keras or TensorFlow."""

from keras_landmarks.io._types import Landmarks, Scan, ScanHeader
from keras_landmarks.io.coco import read_coco
from keras_landmarks.io.images import read_rgb
from keras_landmarks.io.points import read_landmarks, write_landmarks
from keras_landmarks.io.pose_labels import PoseImage, PoseLabels, Skeleton
from keras_landmarks.io.scans import read_scan, read_scan_header, write_scan
from keras_landmarks.io.yolo_pose import read_yolo_pose

__all__ = [
    "Landmarks",
    "PoseImage",
    "PoseLabels",
    "Scan",
    "ScanHeader",
    "Skeleton",
    "read_coco",
    "read_landmarks",
    "read_rgb",
    "read_scan",
    "read_scan_header",
    "read_yolo_pose",
    "write_landmarks",
    "write_scan",
]
