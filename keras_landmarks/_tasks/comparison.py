"""How a task's results are compared between an export and Keras."""

from collections.abc import Iterator
from typing import NamedTuple, SupportsFloat

import numpy as np

from keras_landmarks._runtimes.predictor import Arrays

#: For each input: the export's outputs, and Keras's.
Pairs = list[tuple[Arrays, Arrays]]
# A quantised export is broken beyond this share of lost results, or this median change of score.
MOST_LOST, MOST_SCORE_CHANGE = 0.5, 0.1


class Drift(NamedTuple):
    """One measure of how far a quantised export lies from Keras."""

    #: What was measured, with its unit.
    label: str
    value: SupportsFloat
    is_broken: bool | np.bool = False


class Comparison:
    """This base knows no output, so each is compared as a plain tensor."""

    #: The outputs that `drift` judges.
    keys: tuple[str, ...] = ()
    #: The outputs that are in pixels, voxels or millimetres.
    coordinates: tuple[str, ...] = ()
    #: Where these outputs are all zero, the model found nothing.
    found_keys: tuple[str, ...] = ()
    #: Where these are all zero too, the outputs are only padding and show nothing of the network.
    evidence_keys: tuple[str, ...] = ()

    def applies_to(self, outputs: set[str]) -> bool:
        """Whether a model has all the outputs that `drift` needs."""
        return False

    def drift(self, pairs: Pairs) -> Iterator[Drift]:
        yield from ()


def score_drift(changes: np.ndarray) -> Drift:
    change = np.median(np.abs(changes))
    return Drift("median difference of a score", change, change > MOST_SCORE_CHANGE)
