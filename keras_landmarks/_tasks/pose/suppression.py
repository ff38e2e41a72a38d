"""Chooses the suppression that leaves one detection for each object in the held-back images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.pose.recipe import SuppressionSettings
from keras_landmarks._tasks.pose.tally import Tally, box_iou, tally_poses
from keras_landmarks.io import PoseImage
from keras_landmarks.layers import BatchKeypointNMS

#: In the order of preference, which decides between settings that make equally few mistakes.
OVERLAPS = {"iou": (0.4, 0.5, 0.3, 0.6, 0.2, 0.7), "oks": (0.3, 0.1, 0.5)}
LOWEST_SCORE, HIGHEST_SCORE = 0.25, 0.4
#: The threshold stays below this share of the weakest true object's score.
SCORE_MARGIN = 0.6
#: No overlap is chosen that more than this share of the training objects have with another.
OVERLAPPING = 0.02


def usual_suppression(given: SuppressionSettings) -> dict[str, Any]:
    """What the recipe gives, with the values for scoring during training in its gaps."""
    return given.filled(metric="iou", iou_threshold=0.5, score_threshold=LOWEST_SCORE).model_dump()


def least_iou(images: Sequence[PoseImage]) -> float:
    """How far true objects overlap. A few held-back frames may not show animals that touch."""
    most = []
    for image in images:
        boxes = image.boxes[~image.crowd]
        for index, box in enumerate(boxes):
            most.append(np.delete(box_iou(box, boxes), index).max(initial=0))
    return float(np.quantile(most or [0], 1 - OVERLAPPING))


def choose_suppression(
    given: SuppressionSettings,
    images: Sequence[PoseImage],
    candidates: Sequence[Arrays],
    sigmas: Sequence[float],
    true_overlap: float,
) -> dict[str, Any]:
    """`candidates` are each image's detections before suppression. The recipe's values hold."""
    usual = usual_suppression(given)
    batch = [np.stack([one[key] for one in candidates]) for key in ("boxes", "scores", "keypoints")]

    def tally(options: dict[str, Any]) -> Tally:
        kept = BatchKeypointNMS(**options, sigmas=sigmas)(*batch)
        arrays = {key: np.asarray(values) for key, values in kept.items()}
        found = [{key: x[index] for key, x in arrays.items()} for index in range(len(images))]
        return tally_poses(images, found, sigmas)

    # A threshold means something else in each metric, so giving one settles the metric too.
    has_overlap = given.iou_threshold is not None
    metrics = [usual["metric"]] if given.metric or has_overlap else list(OVERLAPS)
    options: list[dict[str, Any]] = [
        usual | {"metric": metric, "iou_threshold": overlap}
        for metric in metrics
        for overlap in ([given.iou_threshold] if has_overlap else OVERLAPS[metric])
    ]
    safe = [x for x in options if x["metric"] != "iou" or x["iou_threshold"] >= true_overlap]
    tried = [(option, tally(option)) for option in safe or options]
    best, result = min(tried, key=lambda pair: pair[1].missed.sum() + pair[1].false.sum())
    if given.score_threshold is None and len(result.scores) and not result.missed.any():
        threshold = np.clip(SCORE_MARGIN * result.scores.min(), LOWEST_SCORE, HIGHEST_SCORE)
        best["score_threshold"] = round(float(threshold), 2)
    return best
