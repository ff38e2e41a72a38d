"""Measures each object of a label map."""

from dataclasses import dataclass

import numpy as np

STRIP = 256


@dataclass(frozen=True)
class Measures:
    """Row n - 1 is object n."""

    areas: np.ndarray
    #: (N, 2) as (x, y), from the image's top-left corner.
    centres: np.ndarray
    #: (N, C)
    intensities: np.ndarray
    touches_border: np.ndarray


def measure(labels: np.ndarray, count: int, channels: np.ndarray) -> Measures:
    sums = np.zeros((3 + channels.shape[-1], count + 1))
    for top in range(
        0, len(labels), STRIP
    ):  # In strips, so that no float copy of the image exists.
        rows, columns = np.nonzero(labels[top : top + STRIP])
        rows += top
        owners = labels[rows, columns]
        terms = [None, columns + 0.5, rows + 0.5, *channels[rows, columns].T]
        sums += [np.bincount(owners, weights, count + 1) for weights in terms]
    areas, means = sums[0, 1:], (sums[1:, 1:] / sums[0, 1:].clip(1)).T
    touches = np.zeros(count + 1, bool)
    touches[np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]] = True
    return Measures(areas.astype(int), means[:, :2], means[:, 2:], touches[1:])
