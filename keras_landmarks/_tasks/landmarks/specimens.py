"""A labelled specimen, and a model's answer for one, whether it is a scan or a photograph.

Points are in the coordinates of the points files: LPS millimetres, or the pixels of TPS with y up.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from keras_landmarks._tasks.examples import Example


@dataclass(frozen=True, eq=False)
class LabelledSpecimen(Example):
    points_path: Path
    names: list[str]
    #: (K, D). A landmark that is missing or not placed is NaN.
    points: np.ndarray
    #: None for a photograph without a scale.
    mm_per_unit: float | None = field(default=1.0, kw_only=True)

    @property
    def placed(self) -> np.ndarray:
        return np.isfinite(self.points).all(1)

    @property
    def teaches(self) -> set[Hashable]:
        return set(compress(self.names, self.placed))


@dataclass(frozen=True)
class Located:
    stem: str
    names: list[str]
    points: np.ndarray
    found: np.ndarray
    scores: np.ndarray
    radius: np.ndarray
    #: How a scan's axes were assumed to run, in words. Empty if its file states them.
    sides: str = ""
    #: (4, 4) from a scan's position in Slicer to the frame of the model and of `points`.
    reorientation: np.ndarray = field(default_factory=lambda: np.eye(4))

    @property
    def unit(self) -> str:
        return unit_of(self.points)


def unit_of(points: np.ndarray) -> str:
    return "mm" if points.shape[-1] == 3 else "px"


class View(ABC):
    """A specimen's voxels or pixels, for drawing. Both methods return (H, W, 3) uint8."""

    @abstractmethod
    def whole(self, located: Located, labels: np.ndarray | None) -> np.ndarray:
        """The whole specimen with all its points."""

    @abstractmethod
    def close_up(self, point: np.ndarray, radius: float, label: np.ndarray | None) -> np.ndarray:
        """One point with its radius. The view widens to include a label that is far from it."""
