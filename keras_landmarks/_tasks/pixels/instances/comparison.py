"""Comparing the objects of an export with those of Keras."""

from collections.abc import Iterator

import numpy as np

from keras_landmarks._tasks.pixels.instances.matching import match, mean_scores
from keras_landmarks._tasks.pixels.metadata import INSTANCE_OUTPUTS
from keras_landmarks._tasks.task import MOST_LOST, Comparison, Drift, Pairs


class InstancesComparison(Comparison):
    keys = INSTANCE_OUTPUTS
    found_keys = evidence_keys = ("num_instances",)

    def applies_to(self, outputs: set[str]) -> bool:
        return outputs.issuperset(self.keys)

    def drift(self, pairs: Pairs) -> Iterator[Drift]:
        matches = [
            match(*maps)
            for actual, expected in pairs
            for maps in zip(actual["labels"], expected["labels"], strict=True)
        ]
        scores = mean_scores(matches)
        if not scores["objects"]:
            return
        lost, added = 1 - scores["recall"], 1 - scores["precision"]
        yield Drift("objects no longer found (%)", 100 * lost, lost > MOST_LOST)
        yield Drift("objects that are new (%)", 100 * added, added > MOST_LOST)
        if len(ious := np.concatenate([each.ious for each in matches])):
            yield Drift("median IoU of an object with Keras's", np.median(ious))
