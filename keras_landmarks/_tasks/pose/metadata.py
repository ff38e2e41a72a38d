"""The metadata that a pose model stores."""

from dataclasses import fields
from typing import Any

from keras_landmarks._runtimes.metadata import Metadata
from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks.io import Skeleton


class PoseMetadata(Metadata, total=False):
    #: The fields of a `Skeleton`.
    skeleton: dict[str, Any]
    #: The smallest and the largest factor by which training images were resized for the network.
    training_scales: list[float]
    #: The side of a typical object's box, in the network's pixels.
    object_size: float | None
    #: How many animals there are, if that is known.
    count: int
    #: A network from `add-nms` has these in place of a skeleton, if its file names them.
    keypoint_names: list[str]
    class_names: list[str]


PosePredictor = Predictor[PoseMetadata]


def stored_skeleton(metadata: PoseMetadata) -> Skeleton | None:
    """Returns None for a model that `train` did not make."""
    stored = metadata.get("skeleton")
    keys = {field.name for field in fields(Skeleton)}
    if not isinstance(stored, dict) or not stored.keys() >= keys:
        return None
    return Skeleton(**{key: stored[key] for key in keys})


def foreign_skeleton(metadata: PoseMetadata, keypoints: list[str], classes: list[str]) -> Skeleton:
    """Makes a skeleton for an `add-nms` model, using the given names where it stores none."""
    keypoints = metadata.get("keypoint_names") or keypoints
    classes = metadata.get("class_names") or classes
    return Skeleton(
        keypoint_names=keypoints,
        edges=[],
        class_names=classes,
        category_ids=list(range(1, len(classes) + 1)),
        class_keypoints=[list(range(len(keypoints)))] * len(classes),
    )


def skeleton_for(metadata: PoseMetadata, keypoints: int, classes: int) -> Skeleton:
    """The model's own skeleton, or else one with numbered names."""
    return stored_skeleton(metadata) or foreign_skeleton(
        metadata,
        [f"point_{index}" for index in range(keypoints)],
        [f"class_{index}" for index in range(classes)],
    )
