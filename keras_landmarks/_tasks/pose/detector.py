"""Running a pose model in any runtime."""

from collections.abc import Sequence

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.pose.metadata import PosePredictor
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks.io.images.brightness import to_input_range
from keras_landmarks.io.input_range import HOW_TO_STATE, INPUT_RANGE

THRESHOLDS = {"iou_threshold": 0.45, "score_threshold": 0.25}


def image_input(predictor: PosePredictor) -> str:
    names = [name for name in predictor.inputs if name not in THRESHOLDS]
    if len(names) != 1 or len(predictor.inputs[names[0]][0]) != 4:
        raise InputError(f"Expected a model that takes a batch of images. It takes {names}.")
    return names[0]


def model_inputs(predictor: PosePredictor, images: np.ndarray) -> Arrays:
    """The images, and the usual thresholds for a model that takes them as inputs."""
    thresholds = {
        name: np.array([value], np.float32)
        for name, value in THRESHOLDS.items()
        if name in predictor.inputs
    }
    return {image_input(predictor): images, **thresholds}


class Detector:
    """One pass of a model over one uint8 image, at the score threshold that was asked for."""

    def __init__(self, predictor: PosePredictor, data: PoseData | None = None) -> None:
        shape, dtype = predictor.inputs[image_input(predictor)]
        self.has_one_size = any(shape[1:3])
        self.input_range = None if dtype == np.uint8 else _input_range(predictor, data)
        self.threshold = data.score_threshold if data else None
        self.predictor = _with_threshold(predictor, self.threshold)
        #: The model's `max_detections`, which is only known from the shape of its outputs.
        self.cap = 0

    def __call__(self, pixels: np.ndarray) -> Arrays:
        """The detections, without the batch axis and the padding."""
        if self.input_range:
            pixels = to_input_range(pixels, self.input_range)
        inputs = model_inputs(self.predictor, pixels[None])
        if self.threshold is not None and "score_threshold" in inputs:
            inputs["score_threshold"][:] = self.threshold
        outputs = self.predictor(inputs)
        self.cap = outputs["scores"].shape[1]
        kept = np.arange(self.cap) < outputs["num_detections"][0]
        if self.threshold is not None:
            kept &= outputs["scores"][0] > self.threshold
        return {key: outputs[key][0, kept] for key in ("boxes", "scores", "classes", "keypoints")}


def _input_range(predictor: PosePredictor, data: PoseData | None) -> Sequence[float]:
    stated = (data.input_range if data else None) or predictor.metadata.get(INPUT_RANGE)
    if not stated:
        raise InputError(
            f"The model takes float images. {HOW_TO_STATE} "
            "Or make it with add-nms --letterbox, which takes uint8 images of any size."
        )
    return stated


def _with_threshold(predictor: PosePredictor, threshold: float | None) -> Predictor:
    """Lowers the model's built-in score threshold to `threshold`, if it is higher than that."""
    own = predictor.metadata.get("score_threshold", THRESHOLDS["score_threshold"])
    if threshold is None or threshold >= own or "score_threshold" in predictor.inputs:
        return predictor
    if lowered := predictor.with_options(score_threshold=threshold):
        return lowered
    raise InputError(
        f"This model drops scores up to {own:g} inside its graph, so --score-threshold can only "
        "raise that. Use the Keras model that train wrote, or add-nms --threshold-inputs."
    )
