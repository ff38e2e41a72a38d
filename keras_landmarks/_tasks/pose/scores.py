"""Scoring a pose model on labelled images, and the report of that."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import track
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.findings import Gallery, Picture, Table
from keras_landmarks._tasks.pose.average_precision import AP_MEANINGS, Scores, score_poses
from keras_landmarks._tasks.pose.examples import PosedImage
from keras_landmarks._tasks.pose.metadata import stored_skeleton
from keras_landmarks._tasks.pose.numbering import oks_sigmas
from keras_landmarks._tasks.pose.pictures import draw_poses
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks._tasks.pose.tally import TALLY_MEANINGS, tally_poses
from keras_landmarks._tasks.pose.tiled_detection import Search
from keras_landmarks._tasks.task import Evaluation, Trials
from keras_landmarks.io import Skeleton

WORST_SHOWN = 12
ULTRALYTICS_AREA_SHARE = 0.53


def detect_and_score(
    finders: Sequence[Callable[[np.ndarray, Path], Arrays]],
    examples: list[PosedImage],
    skeleton: Skeleton,
) -> tuple[list[Arrays], Scores]:
    """Each example has its own function in `finders`."""
    labels = examples[0].labels
    if not any(example.teaches for example in examples):
        raise InputError(f"{labels.source} has no labelled keypoint to score against.")
    count, classes = len(skeleton.keypoint_names), len(skeleton.class_names)
    detections = []
    for example, find in zip(track(examples, "Scoring"), finders, strict=True):
        detections.append(found := find(example.read(), example.source))
        if (own := found["keypoints"].shape[1]) != count:
            raise InputError(f"{labels.source} has {count} keypoints, but the model has {own}.")
        if (found["classes"] >= classes).any():
            raise InputError(
                f"{labels.source} has {classes} classes, but the model finds more and does not "
                "name them. List all its classes in the labels, in its order."
            )
    return detections, score_poses([x.image for x in examples], detections, oks_sigmas(skeleton))


def score(trials: Trials, data: PoseData) -> Evaluation:
    """The sigmas are those that the model was trained with, or else those of the labels."""
    examples = [example for _, own in trials for example in own]
    searches = [search for model, own in trials for search in [Search(model, data)] * len(own)]
    labels, images = examples[0].labels, [example.image for example in examples]
    stored = stored_skeleton(trials[0][0].metadata)
    skeleton = stored if stored and stored.sigmas else labels.skeleton
    detections, scores = detect_and_score(searches, examples, skeleton)
    metrics = dict(scores.metrics)
    if yolo_sigmas := labels.yolo_sigmas:
        smaller = [replace(image, areas=ULTRALYTICS_AREA_SHARE * image.areas) for image in images]
        metrics["ap_ultralytics"] = score_poses(smaller, detections, yolo_sigmas).metrics["ap"]
    sigmas = oks_sigmas(skeleton)
    tally = tally_poses(images, detections, sigmas)
    metrics |= tally.metrics
    by_keypoint = Table(
        "Error by keypoint, over the objects that were found",
        ["keypoint", "sigma", "median (px)", "90% within (px)"],
        [
            [name, sigma, *np.nanpercentile(errors, [50, 90]).round(2).tolist()]
            for name, sigma, errors in zip(
                skeleton.keypoint_names, sigmas, tally.errors.T, strict=True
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
        image, found = images[index], detections[index]
        picture = draw_poses(image.read(), found, skeleton, truth=image.keypoints)
        caption = f"{image.name}: {tally.missed[index]} missed and {tally.false[index]} false"
        worst.pictures.append(Picture(caption, np.asarray(picture), float(faults[index])))
    meanings = {name: (AP_MEANINGS | TALLY_MEANINGS)[name] for name in metrics}
    return Evaluation(metrics, [by_keypoint, by_class, worst], meanings)
