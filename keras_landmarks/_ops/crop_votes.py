"""The votes in crops that were each cut around one landmark, and their mean over views."""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._ops.tensors import sizes

#: The fine network sees four views, each tilted about one of these axes and shifted by one voxel.
VIEW_DIRECTIONS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], "f") / 3**0.5
#: The tangent of half the angle of that tilt, which is about 9 degrees.
VIEW_TILT = 0.08


# A label this far outside a crop teaches the network that the landmark is absent.
ABSENT = 1e4

Crops = dict[str, Tensor]


class Estimate(NamedTuple):
    points: Tensor  # (K, D)
    scores: Tensor  # (K,)
    spread: Tensor  # (K,)
    noise: Tensor | None = None  # (K,) around each point, relative to the specimen's intensity


@scans.compiled
def average_views(views: Tensor, rank: int) -> Estimate:
    """(V, K, D + 2) rows of point, score and spread, which the noise may follow.

    Views weigh by their squared score.
    """
    weights = ops.square(views[:, :, rank : rank + 1]) + 1e-6
    weights /= ops.sum(weights, 0)
    points = ops.sum(weights * views[:, :, :rank], 0)
    deviations = ops.concatenate([views[:, :, :rank] - points, views[:, :, rank + 1 : rank + 2]], 2)
    spread = ops.sqrt(ops.sum(weights * ops.square(deviations), (0, 2)))
    means = ops.mean(views, 0)
    return Estimate(
        points, means[:, rank], spread, means[:, -1] if views.shape[2] > rank + 2 else None
    )


@scans.compiled
def own_votes(votes: dict[str, Tensor], landmarks: Tensor) -> dict[str, Tensor]:
    """Keeps, in each crop, only the votes for the landmark (N,) that the crop was cut around."""
    count, *grid, total = sizes(votes["probabilities"])
    chosen = ops.expand_dims(ops.one_hot(landmarks, total, dtype="float32"), 1)

    def pick(tensor: Tensor) -> Tensor:
        picked = ops.sum(ops.reshape(tensor, [count, -1, total]) * chosen, 2)
        return ops.reshape(picked, [count, *grid, tensor.shape[-1] // total])

    return {key: pick(tensor) for key, tensor in votes.items()}


def swapped_points(points: Tensor, partners: np.ndarray) -> Tensor:
    """Each landmark's label in a mirror image: its partner's point, or NaN if it has none."""
    unlabelled = ops.convert_to_tensor(np.full((1, points.shape[-1]), np.nan, "float32"))
    return primitives.gather(ops.concatenate([unlabelled, points], 0), partners + 1)
