"""Running a pose model in any runtime."""

from dataclasses import fields

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.task import Arrays, Predictor
from keras_landmarks.io.pose_labels import Skeleton

THRESHOLDS = {"iou_threshold": 0.45, "score_threshold": 0.25}


def image_input(predictor: Predictor) -> str:
    names = [name for name in predictor.inputs if name not in THRESHOLDS]
    if len(names) != 1 or len(predictor.inputs[names[0]][0]) != 4:
        raise InputError(f"Expected a model that takes a batch of images. It takes {names}.")
    return names[0]


def model_inputs(predictor: Predictor, images: np.ndarray) -> Arrays:
    """The images, and the usual thresholds for a model that takes them as inputs."""
    thresholds = {
        name: np.array([value], np.float32)
        for name, value in THRESHOLDS.items()
        if name in predictor.inputs
    }
    return {image_input(predictor): images, **thresholds}


def detect(predictor: Predictor, pixels: np.ndarray) -> Arrays:
    """One image's detections, without the batch axis and the padding."""
    if predictor.inputs[image_input(predictor)][1] != np.uint8:
        raise InputError(
            "The model takes float images, so its value for white is unknown. "
            "Make it with add-nms --letterbox, which takes uint8."
        )
    outputs = predictor(model_inputs(predictor, pixels[None]))
    count = outputs["num_detections"][0]
    keys = ("boxes", "scores", "classes", "keypoints")
    return {key: outputs[key][0, :count].copy() for key in keys} | {"num_detections": count}


def stored_skeleton(predictor: Predictor) -> Skeleton | None:
    """None for a model that `train` did not make."""
    stored = predictor.metadata.get("skeleton")
    keys = {field.name for field in fields(Skeleton)}
    if not isinstance(stored, dict) or not stored.keys() >= keys:
        return None
    return Skeleton(**{key: stored[key] for key in keys})
