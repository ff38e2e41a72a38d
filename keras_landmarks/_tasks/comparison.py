"""How a task's results are compared between an export and Keras."""

from collections.abc import Iterator
from typing import NamedTuple, SupportsFloat

import numpy as np

from keras_landmarks._runtimes.predictor import Arrays

#: For each input: the export's outputs, and Keras's.
Pairs = list[tuple[Arrays, Arrays]]
# A quantised export is broken if it loses more than this share of the results,
# or if the median score changes by more than this.
MOST_LOST, MOST_SCORE_CHANGE = 0.5, 0.1


class Drift(NamedTuple):
    """One measure of how far a quantised export lies from Keras."""

    #: What was measured, with its unit.
    label: str
    value: SupportsFloat
    is_broken: bool | np.bool = False


class Comparison:
    """The base class names no outputs, so every output is compared as a plain tensor."""

    #: The outputs that `drift` judges.
    keys: tuple[str, ...] = ()
    #: The outputs that are in pixels, voxels or millimetres.
    coordinates: tuple[str, ...] = ()
    #: If these outputs are all zero, the model found nothing.
    found_keys: tuple[str, ...] = ()
    #: If these are all zero too, the outputs are only padding, and comparing them proves nothing.
    evidence_keys: tuple[str, ...] = ()

    def applies_to(self, outputs: set[str]) -> bool:
        """Whether a model has all the outputs that `drift` needs."""
        return False

    def drift(self, pairs: Pairs) -> Iterator[Drift]:
        yield from ()


def score_drift(changes: np.ndarray) -> Drift:
    change = np.median(np.abs(changes))
    return Drift("median difference of a score", change, change > MOST_SCORE_CHANGE)
