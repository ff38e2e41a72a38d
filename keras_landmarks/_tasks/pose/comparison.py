"""Comparing the detections of an export with those of Keras."""

from collections.abc import Iterator

import numpy as np

from keras_landmarks._tasks.task import MOST_LOST, Comparison, Drift, Pairs, score_drift

# A quantised export is broken if keypoints move further than this share of their box's diagonal.
MOST_KEYPOINT_SHIFT = 0.05
# Two boxes show one object if their corners lie within this share of the diagonal.
SAME_OBJECT = 0.25


class DetectionsComparison(Comparison):
    keys = ("boxes", "scores", "classes", "keypoints", "num_detections")
    coordinates = ("boxes", "keypoints")
    found_keys = ("num_detections",)
    evidence_keys = ("num_detections", "scores")

    def applies_to(self, outputs: set[str]) -> bool:
        return outputs.issuperset(self.keys)

    def drift(self, pairs: Pairs) -> Iterator[Drift]:
        pixels, shares, score_changes = [], [], []
        total, wanted = np.sum([[x["num_detections"].sum() for x in pair] for pair in pairs], 0)
        if not wanted:
            return
        for actual, expected in pairs:
            for image, count in enumerate(expected["num_detections"]):
                others = actual["num_detections"][image]
                for row in range(count if others else 0):
                    box, label = expected["boxes"][image, row], expected["classes"][image, row]
                    diagonal = max(np.linalg.norm(box[2:] - box[:2]), 1e-6)
                    apart = np.abs(actual["boxes"][image, :others] - box).max(1) / diagonal
                    apart[actual["classes"][image, :others] != label] = np.inf
                    if apart.min() > SAME_OBJECT:
                        continue
                    new, old = (image, apart.argmin()), (image, row)
                    moved = actual["keypoints"][new][:, :2] - expected["keypoints"][old][:, :2]
                    pixels += list(np.linalg.norm(moved, axis=1))
                    shares += list(np.linalg.norm(moved, axis=1) / diagonal)
                    score_changes.append(actual["scores"][new] - expected["scores"][old])
        lost = 1 - len(score_changes) / wanted
        added = max(1 - len(score_changes) / total, 0) if total else 0.0
        yield Drift("objects no longer found (%)", 100 * lost, lost > MOST_LOST)
        yield Drift("objects that are new (%)", 100 * added, added > MOST_LOST)
        if pixels:
            is_broken = np.median(shares) > MOST_KEYPOINT_SHIFT
            yield Drift("median difference of a keypoint (pixels)", np.median(pixels), is_broken)
            yield Drift("largest difference of a keypoint (pixels)", max(pixels))
        if score_changes:
            yield score_drift(np.array(score_changes))
