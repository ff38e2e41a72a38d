"""Counts missed and false objects, and measures keypoint errors in pixels.

AP hides these: it ranks by score, so false detections below the true ones cost it nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks.io import PoseImage

# A detection matches a labelled object if their OKS, or else their box IoU, reaches this.
MATCH = 0.5
TALLY_MEANINGS = {
    "median_error_px": "the distance of a keypoint from its label, on the objects that were found",
    "mean_error_px": "the mean of the same, which a few far keypoints raise",
    "objects": "labelled objects",
    "missed_objects": "those that no detection matches, by OKS or box IoU of 0.5",
    "false_objects": "detections that match no object, at the model's own score threshold",
    "images_with_false": "images that hold a false object",
}


@dataclass(frozen=True)
class Tally:
    #: (objects found, K) distances in pixels, NaN where unlabelled.
    errors: np.ndarray
    #: The numbers of missed and of false objects in each image.
    missed: np.ndarray
    false: np.ndarray
    #: The scores of the objects found.
    scores: np.ndarray
    #: (objects found, K) their keypoints' confidences.
    confidences: np.ndarray

    @property
    def metrics(self) -> dict[str, float]:
        """The errors in pixels are left out if no object was found."""
        errors = self.errors[np.isfinite(self.errors)]
        averages = {}
        if errors.size:
            averages["median_error_px"] = float(np.median(errors))
            averages["mean_error_px"] = float(errors.mean())
        return averages | {
            "objects": len(self.errors) + int(self.missed.sum()),
            "missed_objects": int(self.missed.sum()),
            "false_objects": int(self.false.sum()),
            "images_with_false": int(np.count_nonzero(self.false)),
        }


def tally_poses(
    images: Sequence[PoseImage], detections: Sequence[Arrays], sigmas: Sequence[float]
) -> Tally:
    """`detections` holds each image's NMS dictionary, without the batch axis."""
    errors, scores, confidences = [], [], []
    missed, false = np.zeros((2, len(images)), int)
    for index, (image, found) in enumerate(zip(images, detections, strict=True)):
        posed = ~image.crowd & np.isfinite(image.keypoints).any(axis=(1, 2))
        free = posed.copy()
        rows = np.argsort(-found["scores"][: found["num_detections"]], kind="stable").tolist()
        # An object with wrong keypoints was still found. Leaving it out would hide its error.
        for by_box in (False, True):
            for row in list(rows):
                rivals = np.flatnonzero(free & (image.classes == found["classes"][row]))
                offsets = image.keypoints[rivals] - found["keypoints"][row, :, :2]
                distances = np.linalg.norm(offsets, axis=-1)
                if by_box:
                    likeness = box_iou(found["boxes"][row], image.boxes[rivals])
                else:
                    likeness = _oks(distances, image.areas[rivals], sigmas)
                if (likeness >= MATCH).any():
                    errors.append(distances[likeness.argmax()])
                    scores.append(found["scores"][row])
                    confidences.append(found["keypoints"][row, :, -1])
                    free[rivals[likeness.argmax()]] = False
                    rows.remove(row)
        missed[index] = free.sum()
        false[index] = sum(not _lies_in(found["boxes"][row], image.boxes[~posed]) for row in rows)
    each = (-1, len(sigmas))
    return Tally(
        np.reshape(errors, each), missed, false, np.array(scores), np.reshape(confidences, each)
    )


def _oks(distances: np.ndarray, areas: np.ndarray, sigmas: Sequence[float]) -> np.ndarray:
    return np.nanmean(np.exp(-(distances**2) / (8 * np.square(sigmas) * areas[:, None])), axis=1)


def box_iou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(0).prod(axis=1)
    total = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return shared / np.maximum(total - shared, 1e-9)


def _lies_in(box: np.ndarray, regions: np.ndarray) -> bool:
    """A detection centred in a crowd, or in an object without keypoints, does not count."""
    centre = (box[:2] + box[2:]) / 2
    return bool(((centre > regions[:, :2]) & (centre < regions[:, 2:])).all(axis=1).any())
