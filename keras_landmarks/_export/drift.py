"""How far a quantised export's results lie from Keras's, in the user's units.

Rounding moves results a little, and now and then tips a near tie, so no largest difference can
be promised. The limits here are on typical values, and tell a broken export from a working one.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, SupportsFloat

import numpy as np

from keras_landmarks._tasks.task import Arrays

DETECTION_KEYS = ("boxes", "scores", "classes", "keypoints", "num_detections")
POINT_KEYS = ("points", "points_mm", "scores", "spread", "radius_mm", "found", "mass")
MOST_LOST = 0.5
MOST_SCORE_CHANGE = 0.1
MOST_VOXELS = 1.0
#: Of the diagonal of an object's box.
MOST_KEYPOINT_SHIFT = 0.05
#: Of the standard deviation of a channel's values.
MOST_ERROR = 0.35
# Two boxes are one object if their corners lie this share of the diagonal apart.
SAME_OBJECT = 0.25

Pairs = list[tuple[Arrays, Arrays]]


class Drift(NamedTuple):
    #: What was measured, with its unit.
    label: str
    value: SupportsFloat
    is_broken: bool | np.bool = False


def measure_drift(pairs: Pairs) -> list[Drift]:
    """From (the export's outputs, Keras's) for each input. Empty if Keras found nothing."""
    names, drifts = list(pairs[0][1]), list[Drift]()
    for name in names:
        for actual, expected in pairs:
            was_finite = np.isfinite(expected[name]).all()
            if actual[name].shape != expected[name].shape:
                return [Drift(f"number of {name} values", actual[name].size, True)]
            if was_finite and (count := np.count_nonzero(~np.isfinite(actual[name]))):
                return [Drift(f"values of {name} that are not finite", count, True)]
    covered: tuple[str, ...] = ()
    if set(DETECTION_KEYS) <= set(names):
        covered, drifts = DETECTION_KEYS, list(_of_detections(pairs))
    elif "points" in names and {"found", "mass"} & set(names):
        covered, drifts = POINT_KEYS, list(_of_points(pairs))
    return drifts + [x for name in names if name not in covered for x in _of_tensor(name, pairs)]


def _of_points(pairs: Pairs) -> Iterator[Drift]:
    actual, expected = (
        {key: np.concatenate([x[key] for x in side]) for key in side[0] if key in POINT_KEYS}
        for side in zip(*pairs, strict=True)
    )
    found, still = (x["found"] if "found" in x else x["mass"] > 0 for x in (expected, actual))
    if not found.any():
        return
    lost = np.mean(~still[found])
    yield Drift("points no longer found (%)", 100 * lost, lost > MOST_LOST)
    for key, unit in [("points", "voxels"), ("points_mm", "mm")]:
        if key in expected:
            shifts = np.linalg.norm(actual[key] - expected[key], axis=-1)[found]
            is_broken = key == "points" and np.median(shifts) > MOST_VOXELS
            yield Drift(f"median difference of a point ({unit})", np.median(shifts), is_broken)
            yield Drift(f"largest difference of a point ({unit})", shifts.max())
    if "scores" in expected:
        yield _of_scores((actual["scores"] - expected["scores"])[found])


def _of_detections(pairs: Pairs) -> Iterator[Drift]:
    measured: dict[str, list] = defaultdict(list)
    counts = np.sum([[x["num_detections"].sum() for x in pair] for pair in pairs], 0)
    for actual, expected in pairs:
        for image, count in enumerate(expected["num_detections"]):
            others = actual["num_detections"][image]
            for row in range(count if others else 0):
                box = expected["boxes"][image, row]
                diagonal = max(np.linalg.norm(box[2:] - box[:2]), 1e-6)
                apart = np.abs(actual["boxes"][image, :others] - box).max(1) / diagonal
                apart[actual["classes"][image, :others] != expected["classes"][image, row]] = np.inf
                if apart.min() > SAME_OBJECT:
                    continue
                new, old = (image, apart.argmin()), (image, row)
                moved = actual["keypoints"][new][:, :2] - expected["keypoints"][old][:, :2]
                measured["pixels"] += list(np.linalg.norm(moved, axis=1))
                measured["shares"] += list(np.linalg.norm(moved, axis=1) / diagonal)
                measured["scores"].append(actual["scores"][new] - expected["scores"][old])
    if not counts[1]:
        return
    matched = len(measured["scores"])
    lost, added = 1 - matched / counts[1], max(1 - matched / max(counts[0], 1), 0) * bool(counts[0])
    yield Drift("objects no longer found (%)", 100 * lost, lost > MOST_LOST)
    yield Drift("objects that are new (%)", 100 * added, added > MOST_LOST)
    if measured["pixels"]:
        is_broken = np.median(measured["shares"]) > MOST_KEYPOINT_SHIFT
        yield Drift(
            "median difference of a keypoint (pixels)", np.median(measured["pixels"]), is_broken
        )
        yield Drift("largest difference of a keypoint (pixels)", max(measured["pixels"]))
    if matched:
        yield _of_scores(np.array(measured["scores"]))


def _of_scores(changes: np.ndarray) -> Drift:
    change = np.median(np.abs(changes))
    return Drift("median difference of a score", change, change > MOST_SCORE_CHANGE)


def _of_tensor(name: str, pairs: Pairs) -> Iterator[Drift]:
    """Each channel is judged by itself, so a coordinate cannot hide the error of a score."""
    first = pairs[0][1][name]
    is_even = first.ndim > 1 and len({x[name].shape[-1] for _, x in pairs}) == 1
    channels = first.shape[-1] if is_even else 1
    actual, expected = (
        np.nan_to_num(np.concatenate([x[name].reshape(-1, channels) for x in side]).astype("f"))
        for side in zip(*pairs, strict=True)
    )
    if not expected.size:
        return
    errors = np.abs(actual - expected)
    # A channel that hardly varies may still be off by a little of its size.
    slack = 0.02 * np.maximum(np.abs(expected).mean(0), min(np.abs(expected).max(), 1))
    limits = MOST_ERROR * expected.std(0) + slack
    is_broken = (np.sqrt(np.square(errors).mean(0)) > limits).any()
    yield Drift(f"mean difference of {name}", errors.mean(), is_broken)
    yield Drift(f"largest difference of {name}", errors.max())
    if first.ndim > 3 and expected.min() >= 0 and expected.max() <= 1:
        classes = [x.argmax(1) if channels > 1 else x > 0.5 for x in (actual, expected)]
        yield Drift(f"cells of {name} that change class (%)", 100 * np.not_equal(*classes).mean())
