"""Images with their labelled objects."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note
from keras_landmarks._tasks.examples import Example
from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.pose.checks import require_stated_size
from keras_landmarks._tasks.pose.exif_check import orientation_warnings
from keras_landmarks._tasks.pose.folders import find_splits, split_to_score
from keras_landmarks._tasks.pose.metadata import (
    PoseMetadata,
    PosePredictor,
    foreign_skeleton,
    stored_skeleton,
)
from keras_landmarks._tasks.pose.numbering import in_order_of
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks._tasks.pose.stretches import stretches
from keras_landmarks.io import PoseImage, PoseLabels


@dataclass(frozen=True, eq=False)
class PosedImage(Example):
    image: PoseImage
    #: The labels of the whole split, which hold the skeleton.
    labels: PoseLabels
    stretch: str | None = None

    @property
    def id(self) -> str:
        return self.image.name

    @property
    def group(self) -> str:
        return self.stretch or super().group

    def content(self, of_source: Callable[[], list[str]]) -> list[str]:
        if not self.image.decode:
            return of_source()
        if self.source == self.labels.source:  # That file changes with every new label.
            return [hashlib.sha256(self.image.read().data).hexdigest()]
        return [*of_source(), f" {self.image.frame}"]

    @property
    def teaches(self) -> set[Hashable]:
        return {"poses"} if np.isfinite(self.image.keypoints[~self.image.crowd]).any() else set()

    def read(self) -> np.ndarray:
        pixels = self.image.read()
        require_stated_size(self.image, pixels.shape, self.labels)
        return pixels


def training_poses(data: PoseData, start: PoseMetadata) -> list[PosedImage]:
    data.refuse_applying_keys()
    splits = find_splits(data)
    if "train" not in splits:
        raise InputError(f"{data.path} has no train split. It has: {', '.join(splits)}.")
    train = splits["train"]()
    pairs = zip(train.images, stretches(train.images), strict=True)
    examples = [PosedImage(image.path, image, train, stretch) for image, stretch in pairs]
    if "val" in splits:
        val = in_order_of(train.skeleton, splits["val"](), str(train.source))
        examples += [PosedImage(image.path, image, val, is_validation=True) for image in val.images]
    return examples


def evaluation_poses(data: PoseData, predictor: PosePredictor) -> list[PosedImage]:
    labels, metadata = split_to_score(data), predictor.metadata
    own, skeleton = labels.skeleton, stored_skeleton(metadata)
    if skeleton is None:
        skeleton = foreign_skeleton(metadata, own.keypoint_names, own.class_names)
        if skeleton.keypoint_names == own.keypoint_names:
            skeleton = replace(skeleton, edges=own.edges)
    labels = in_order_of(skeleton, labels, "the model")
    for warning in [*labels.warnings, *orientation_warnings(labels.images)]:
        note(str(Finding("warning", labels.source, warning)))
    return [PosedImage(image.path, image, labels) for image in labels.images]
