"""Matches keypoints and classes by name, between label files and models, and chooses sigmas."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.keypoints import DEFAULT_SIGMA
from keras_landmarks.io.poses.labels import (
    PoseImage,
    PoseLabels,
    Skeleton,
    name_keys,
    person_sigmas,
)

COCO_PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO_NAMES = ["nose", *(f"{side}_{part}" for part in COCO_PARTS for side in ("left", "right"))]
COCO_FLIP = [0, *(index + step for index in range(1, 17, 2) for step in (1, 0))]

Words = tuple[str, ...]


def in_order_of(skeleton: Skeleton, labels: PoseLabels, owner: str) -> PoseLabels:
    """Renumbers the labels' keypoints and classes as in `skeleton`. Messages call that `owner`.

    The labels keep their own sigmas only if `skeleton` has none.
    """
    keypoints, classes = _matched(labels.skeleton, labels.source, skeleton, owner)

    def renumbered(image: PoseImage) -> PoseImage:
        points = np.full((len(image.boxes), len(skeleton.keypoint_names), 2), np.nan)
        points[:, keypoints] = image.keypoints
        return replace(image, keypoints=points, classes=np.array(classes, np.int32)[image.classes])

    def reordered(own: list[float]) -> list[float]:
        sigmas = np.full(len(skeleton.keypoint_names), DEFAULT_SIGMA)
        sigmas[keypoints] = own
        return sigmas.tolist()

    stated, warnings = labels.skeleton.sigmas, list(labels.warnings)
    sigmas = skeleton.sigmas or reordered(oks_sigmas(labels.skeleton))
    if stated and not np.allclose(np.take(sigmas, keypoints), stated):
        warnings.append(f"Its sigmas differ from those of {owner}, with which ap is scored.")
    return replace(
        labels,
        skeleton=replace(skeleton, sigmas=sigmas),
        warnings=warnings,
        images=[renumbered(image) for image in labels.images],
        yolo_sigmas=reordered(labels.yolo_sigmas) if labels.yolo_sigmas else None,
    )


def numbered_as(skeleton: Skeleton, theirs: Skeleton, file: Path) -> Skeleton:
    """A model's skeleton, with the category ids and each category's keypoints as in `file`."""
    if all(name == f"class_{label}" for label, name in enumerate(skeleton.class_names)):
        skeleton = _with_classes_of(theirs, skeleton)
    keypoints, classes = _matched(theirs, file, skeleton, "the model")
    # A class that the file lacks must not get a category id that the file uses.
    spare = max(*theirs.category_ids, *skeleton.category_ids) + 1
    ids = [
        spare + label if own in theirs.category_ids else own
        for label, own in enumerate(skeleton.category_ids)
    ]
    class_keypoints = list(skeleton.class_keypoints)
    for label, category_id, own in zip(
        classes, theirs.category_ids, theirs.class_keypoints, strict=True
    ):
        ids[label], class_keypoints[label] = category_id, [keypoints[index] for index in own]
    return replace(skeleton, category_ids=ids, class_keypoints=class_keypoints)


def _with_classes_of(theirs: Skeleton, skeleton: Skeleton) -> Skeleton:
    """Matches unnamed classes by order. An `add-nms` model reveals only those that it detects."""
    names = theirs.class_names + skeleton.class_names[len(theirs.class_names) :]
    return replace(
        skeleton,
        class_names=names,
        category_ids=list(range(1, len(names) + 1)),
        class_keypoints=skeleton.class_keypoints[:1] * len(names),
    )


def _matched(own: Skeleton, file: Path, wanted: Skeleton, owner: str) -> list[list[int]]:
    """Returns the indices in `wanted` of the keypoints of `own`, and those of its classes."""
    return [
        _positions("keypoints", own.keypoint_names, wanted.keypoint_names, file, owner),
        _positions("classes", own.class_names, wanted.class_names, file, owner),
    ]


def _positions(kind: str, names: list[str], wanted: list[str], file: Path, owner: str) -> list[int]:
    """Matches by name if all names are known, or else by order if no known name contradicts it."""
    found = _looked_up(name_keys(names), name_keys(wanted))
    if -1 in found:
        # "Left Eye" is "left_eye", and must not be paired by its place with "right_eye".
        spelt = ([" ".join(sorted(words_of(name))) for name in own] for own in (names, wanted))
        found = _looked_up(*map(name_keys, spelt))
    if -1 not in found:
        return found
    if len(names) == len(wanted) and all(at in (-1, index) for index, at in enumerate(found)):
        return list(range(len(names)))
    raise InputError(
        f"{file} has {len(names)} {kind} ({', '.join(names)}), "
        f"but {owner} has {len(wanted)} ({', '.join(wanted)})."
    )


def _looked_up(keys: list[tuple[str, int]], wanted: list[tuple[str, int]]) -> list[int]:
    index_of = {key: index for index, key in enumerate(wanted)}
    return [index_of.get(key, -1) for key in keys]


def oks_sigmas(skeleton: Skeleton) -> list[float]:
    """Returns the file's sigmas, or else COCO's for its person skeleton, or else 0.05 for each."""
    if skeleton.sigmas:
        return skeleton.sigmas
    words = [words_of(name) for name in skeleton.keypoint_names]
    unnamed = all(name[:1] == ("point",) for name in words)
    if words == [words_of(name) for name in COCO_NAMES] or (unnamed and skeleton.flip == COCO_FLIP):
        return person_sigmas()
    return [DEFAULT_SIGMA] * len(words)


def words_of(name: str) -> Words:
    """Splits left_eye, LeftEye and "left eye" alike. LAnt gives ("l", "ant")."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower()
    spaced = " ".join(re.findall(r"[^\W\d_]+|\d+", spaced))
    # "cleft", "bright" and "upright" name no side.
    return tuple(re.sub(r"((?<!\bc)left|(?<!\bb)(?<!\bup)right|[左右])", r" \1 ", spaced).split())
