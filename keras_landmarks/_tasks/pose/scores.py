"""Scoring a pose model on labelled images, and the report of that."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note, track
from keras_landmarks._tasks.findings import Finding, Gallery, Picture, Table
from keras_landmarks._tasks.pose.average_precision import (
    AP_MEANINGS,
    Scores,
    score_poses,
    ultralytics_ap,
)
from keras_landmarks._tasks.pose.checks import require_stated_size
from keras_landmarks._tasks.pose.detector import stored_skeleton
from keras_landmarks._tasks.pose.examples import split_to_score
from keras_landmarks._tasks.pose.exif_check import orientation_warnings
from keras_landmarks._tasks.pose.keypoint_names import oks_sigmas
from keras_landmarks._tasks.pose.numbering import in_order_of
from keras_landmarks._tasks.pose.pictures import REPORT_SIDE, draw_poses
from keras_landmarks._tasks.pose.predicting import Search
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks._tasks.pose.tally import TALLY_MEANINGS, tally_poses
from keras_landmarks._tasks.task import Arrays, Choice, Evaluation, Predictor
from keras_landmarks.io.images.read import read_rgb
from keras_landmarks.io.poses.labels import PoseLabels, Skeleton

WORST_SHOWN = 12


def score(
    find: Callable[[np.ndarray, Path], Arrays], labels: PoseLabels
) -> tuple[list[Arrays], Scores]:
    """What `find` detects in each image, and the scores of that."""
    if not any(np.isfinite(image.keypoints[~image.crowd]).any() for image in labels.images):
        raise InputError(f"{labels.source} has no labelled keypoint to score against.")
    count, classes = len(labels.skeleton.keypoint_names), len(labels.skeleton.class_names)
    detections = []
    for image in track(labels.images, "Scoring"):
        pixels = read_rgb(image.path)
        require_stated_size(image, pixels.shape, labels)
        detections.append(find(pixels, image.path))
        if detections[-1]["keypoints"].shape[1] != count:
            found = detections[-1]["keypoints"].shape[1]
            raise InputError(f"{labels.source} has {count} keypoints, but the model has {found}.")
        if (detections[-1]["classes"] >= classes).any():
            raise InputError(
                f"{labels.source} has {classes} classes, but the model finds more and does not "
                "name them. List all its classes in the labels, in its order."
            )
    return detections, score_poses(labels.images, detections, oks_sigmas(labels.skeleton))


def evaluate_data(predictor: Predictor, data: PoseData, choose: Choice) -> Evaluation:
    labels = split_to_score(data)
    chosen = choose([image.path for image in labels.images])
    labels = replace(labels, images=list(compress(labels.images, chosen)))
    labels = in_order_of(_skeleton_of(predictor, labels.skeleton), labels, "the model")
    for warning in [*labels.warnings, *orientation_warnings(labels.images)]:
        note(str(Finding("warning", labels.source, warning)))
    return evaluate_poses(predictor, labels, data)


def evaluate_poses(
    predictor: Predictor, labels: PoseLabels, data: PoseData | None = None
) -> Evaluation:
    """`labels` are numbered as the model's outputs, and hold the sigmas to score with."""
    detections, scores = score(Search(predictor, data), labels)
    skeleton, metrics = labels.skeleton, dict(scores.metrics)
    if labels.yolo_sigmas:
        metrics["ap_ultralytics"] = ultralytics_ap(labels.images, detections, labels.yolo_sigmas)
    tally = tally_poses(labels.images, detections, oks_sigmas(skeleton))
    metrics |= tally.metrics
    by_keypoint = Table(
        "Error by keypoint, over the objects that were found",
        ["keypoint", "sigma", "median (px)", "90% within (px)"],
        [
            [name, sigma, *np.nanpercentile(errors, [50, 90]).round(2).tolist()]
            for name, sigma, errors in zip(
                skeleton.keypoint_names, oks_sigmas(skeleton), tally.errors.T, strict=True
            )
            if np.isfinite(errors).any()
        ],
        bars="median (px)",
    )
    by_class = Table(
        "AP by class",
        ["class", "AP"],
        [[skeleton.class_names[label], round(ap, 4)] for label, ap in scores.class_ap.items()],
        bars="AP",
        full_bar=1,
    )
    faults = tally.missed + tally.false
    worst = Gallery("Images with the most faults (labels are white rings)")
    for index in np.argsort(-faults, kind="stable")[:WORST_SHOWN]:
        image = labels.images[index]
        picture = draw_poses(
            read_rgb(image.path),
            detections[index],
            skeleton,
            truth=image.keypoints,
            max_side=REPORT_SIDE,
        )
        caption = f"{image.path.name}: {tally.missed[index]} missed and {tally.false[index]} false"
        worst.pictures.append(Picture(caption, np.asarray(picture), float(faults[index])))
    meanings = {name: (AP_MEANINGS | TALLY_MEANINGS)[name] for name in metrics}
    return Evaluation(metrics, [by_keypoint, by_class, worst], meanings)


def _skeleton_of(predictor: Predictor, labelled: Skeleton) -> Skeleton:
    """A foreign network has the names that add-nms found in its file, or else the labels'."""
    if stored := stored_skeleton(predictor):
        return stored
    keypoints = predictor.metadata.get("keypoint_names") or labelled.keypoint_names
    classes = predictor.metadata.get("class_names") or labelled.class_names
    return Skeleton(
        keypoint_names=keypoints,
        edges=labelled.edges if keypoints == labelled.keypoint_names else [],
        class_names=classes,
        category_ids=list(range(1, len(classes) + 1)),
        class_keypoints=[list(range(len(keypoints)))] * len(classes),
    )
