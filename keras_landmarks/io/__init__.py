"""Reads and writes files, with scans and points in LPS. Imports neither Keras nor TensorFlow."""

from keras_landmarks.io.images.read import read_rgb
from keras_landmarks.io.meshes.read import Mesh, read_mesh
from keras_landmarks.io.points.read_write import read_landmarks, write_landmarks
from keras_landmarks.io.points.tps import TpsRecord, read_tps, write_tps
from keras_landmarks.io.poses.coco import read_coco
from keras_landmarks.io.poses.deeplabcut import read_deeplabcut
from keras_landmarks.io.poses.labels import PoseImage, PoseLabels, Skeleton
from keras_landmarks.io.poses.sleap import read_sleap
from keras_landmarks.io.poses.yolo import read_yolo_pose
from keras_landmarks.io.scans.read_write import read_scan, read_scan_header, write_scan
from keras_landmarks.io.spatial_types import Landmarks, Scan, ScanHeader
from keras_landmarks.io.video.read import Video

__all__ = [
    "Landmarks",
    "Mesh",
    "PoseImage",
    "PoseLabels",
    "Scan",
    "ScanHeader",
    "Skeleton",
    "TpsRecord",
    "Video",
    "read_coco",
    "read_deeplabcut",
    "read_landmarks",
    "read_mesh",
    "read_rgb",
    "read_scan",
    "read_scan_header",
    "read_sleap",
    "read_tps",
    "read_yolo_pose",
    "write_landmarks",
    "write_scan",
    "write_tps",
]
