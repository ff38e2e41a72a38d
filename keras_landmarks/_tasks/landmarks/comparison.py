"""Comparing the points of an export with those of Keras."""

from collections.abc import Iterator

import numpy as np

from keras_landmarks._tasks.task import MOST_LOST, Comparison, Drift, Pairs, score_drift

# A quantised export is broken if the median shift of its points is larger than this.
MOST_VOXELS = 1.0


class PointsComparison(Comparison):
    keys = ("points", "points_mm", "scores", "spread", "radius_mm", "found", "mass")
    coordinates = ("points", "points_mm", "spread", "radius_mm")
    found_keys = ("found", "mass")
    evidence_keys = ("scores", "mass")

    def applies_to(self, outputs: set[str]) -> bool:
        return "points" in outputs and not outputs.isdisjoint(self.found_keys)

    def drift(self, pairs: Pairs) -> Iterator[Drift]:
        actual, expected = (
            {key: np.concatenate([x[key] for x in side]) for key in side[0] if key in self.keys}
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
            yield score_drift((actual["scores"] - expected["scores"])[found])
