"""The size of an instance model and of its crops, from the sizes of the labelled objects."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_landmarks._tasks.pixels.recipe import MOST_LEVELS

WIDTHS = (32, 48, 64, 96, 96, 96)
FEWEST_LEVELS = 3
# The coarsest level has at most this many cells across a large object.
CELLS_ACROSS = 6
# A crop is this many large objects wide, within these sizes.
OBJECTS_ACROSS, CROP_SIZES = 1.5, (96, 512)
# An object may be found this much smaller than the smallest labelled ones.
SLACK = 0.8


def sizes_for(label_maps: Iterable[np.ndarray], zoom: float) -> dict[str, Any]:
    """`[model]` values for objects that training magnifies by up to `zoom`."""
    counts = [np.bincount(labels[labels > 0]) for labels in label_maps]
    areas = [own[own > 0] for own in counts if own.any()] or [np.ones(1, int)]
    # Each image counts once, or an image of many small objects would hide all large ones.
    diameters = 2 * np.sqrt(np.array([np.median(own) for own in areas]) / np.pi)
    large = float(np.percentile(diameters, 90)) * zoom
    levels = np.clip(math.ceil(math.log2(large / CELLS_ACROSS)), FEWEST_LEVELS, MOST_LEVELS)
    smallest = min(np.percentile(np.concatenate(areas), 1), np.percentile(diameters, 10) ** 2 / 4)
    return {
        "object_size": round(float(np.median(diameters)), 1),
        "min_size": max(int(SLACK * smallest), 1),
        "widths": list(WIDTHS[:levels]),
        "crop_size": int(np.clip(32 * round(OBJECTS_ACROSS * large / 32), *CROP_SIZES)),
    }
