"""Keypoint AP by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks.io import PoseImage

# COCO scores an image's 20 best detections. The limit is raised if an image has more objects.
COCO_MAX_DETECTIONS = 20
AP_MEANINGS = {
    "ap": "COCO's keypoint average precision, over OKS 0.5 to 0.95; 1 is perfect",
    "ap50": "the same where a loose match counts (OKS 0.5)",
    "ap75": "the same where only a close match counts (OKS 0.75)",
    "ar": "share of the objects found, over OKS 0.5 to 0.95",
    "ap_ultralytics": "ap with Ultralytics' tolerance: 0.53 of the box as the area, and its sigmas",
}


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    #: Class index -> AP, for the classes that have objects.
    class_ap: dict[int, float]


def score_poses(
    images: Sequence[PoseImage], detections: Sequence[Arrays], sigmas: Sequence[float]
) -> Scores:
    """`detections` holds each image's NMS dictionary, without the batch axis."""
    truths = [row for index, image in enumerate(images) for row in _truths(index, image)]
    found = [row for index, one in enumerate(detections) for row in _detections(index, one)]
    classes = sorted({row["category_id"] for row in truths + found})
    most = max(int((~image.crowd).sum()) for image in images)
    with contextlib.redirect_stdout(io.StringIO()):
        indexed = [_indexed(rows, len(images), classes) for rows in (truths, found)]
        evaluation = COCOeval(*indexed, "keypoints")
        evaluation.params.kpt_oks_sigmas = np.array(sigmas)
        evaluation.params.maxDets = [max(COCO_MAX_DETECTIONS, most)]
        evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, np.inf]], ["all"]
        evaluation.evaluate()
        evaluation.accumulate()

    # Axes: OKS threshold, recall, class. A class without objects holds -1.
    precision, recall = evaluation.eval["precision"][..., 0, 0], evaluation.eval["recall"]
    scored = (precision >= 0).any(axis=(0, 1))
    return Scores(
        metrics={
            "ap": _mean(precision),
            "ap50": _mean(precision[0]),
            "ap75": _mean(precision[5]),
            "ar": _mean(recall),
        },
        class_ap={classes[at]: _mean(precision[..., at]) for at in np.flatnonzero(scored)},
    )


def _mean(values: np.ndarray) -> float:
    return float(values[values >= 0].mean()) if (values >= 0).any() else 0.0


def _truths(index: int, image: PoseImage) -> list[dict[str, Any]]:
    return [
        {
            **_row(index, label, points),
            "bbox": [*box[:2], *(box[2:] - box[:2])],
            "area": area,
            "iscrowd": int(crowd),
            "num_keypoints": int(np.isfinite(points[:, 0]).sum()),
        }
        for label, points, box, area, crowd in zip(
            image.classes, image.keypoints, image.boxes, image.areas, image.crowd, strict=True
        )
    ]


def _detections(index: int, found: Arrays) -> list[dict[str, Any]]:
    return [
        {
            **_row(index, found["classes"][row], found["keypoints"][row, :, :2].astype(float)),
            "score": float(found["scores"][row]),
            "area": 1.0,
        }
        for row in range(int(found["num_detections"]))
    ]


def _row(index: int, label: int, points: np.ndarray) -> dict[str, Any]:
    keypoints = np.column_stack([np.nan_to_num(points), 2 * np.isfinite(points[:, 0])])
    return {"image_id": index, "category_id": int(label), "keypoints": keypoints.ravel()}


def _indexed(rows: list[dict[str, Any]], num_images: int, classes: list[int]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(num_images)],
        "categories": [{"id": label} for label in classes],
        # pycocotools takes the id 0 to mean "no match".
        "annotations": [{**row, "id": number} for number, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco
