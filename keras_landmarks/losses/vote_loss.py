import math
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._backend import primitives
from keras_landmarks._geometry.grids import voxels_to_cells
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import register

EPSILON = 1e-7


@register
class VoteLoss(keras.losses.Loss):
    """Trains `VoteHead` from points: cross-entropy for its probabilities, distance for its offsets.

    Both terms are divided by the number of cells within `radius` of a landmark, so the loss does
    not shrink as empty space grows. Only those cells' offsets count.

    Args:
        radius: Cells within this many input voxels of a landmark should vote for it.
        stride: The size of a cell of the votes' grid, in input voxels.
        offset_weight: The cost of an offset error as long as `radius`, relative to cross-entropy.

    Shapes:
        y_true: points (B, K, D) in input voxels, or {"points": ...}. NaN marks an unlabelled
            point, which is ignored. A point outside the image is trained as absent.
        y_pred: `VoteHead`'s dictionary, or one of its two tensors for that tensor's term alone.

    For `fit`, give the dictionary the labels' key: `keras.Model(images, {"points": votes})`, with
    `loss={"points": VoteLoss(...)}`. `keras.Model(images, votes)` passes the tensors one by one,
    so its labels are `{"probabilities": points, "offsets": points}`.

    Example:
        >>> votes = {"probabilities": np.zeros((1, 8, 8, 1)), "offsets": np.zeros((1, 8, 8, 2))}
        >>> float(VoteLoss(radius=2)(np.full((1, 1, 2), np.nan), votes))
        0.0
    """

    def __init__(
        self, *, radius: float, stride: int = 1, offset_weight: float = 4.0, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if not radius > 0 or stride < 1:
            raise ValueError(f"radius and stride must be positive. Received: {radius} and {stride}")
        self.radius = radius
        self.stride = stride
        self.offset_weight = offset_weight

    def call(self, y_true: Any, y_pred: Any) -> tf.Tensor:
        points = y_true["points"] if isinstance(y_true, dict) else y_true
        votes = _by_name(y_pred, points)
        batch, *grid, _ = sizes(next(iter(votes.values())))
        _, landmarks, rank = sizes(points)
        reach = self.radius / self.stride

        labelled = tf.reduce_all(tf.math.is_finite(points), -1, keepdims=True)
        targets = voxels_to_cells(tf.where(labelled, points, 0.0), self.stride)
        cells = tf.stack(tf.meshgrid(*[tf.range(size) for size in grid], indexing="ij"), -1)
        cells = tf.cast(tf.reshape(cells, [-1, rank, 1]), tf.float32)
        wanted = tf.expand_dims(tf.linalg.matrix_transpose(targets), 1) - cells  # (B, V, D, K)
        counts = tf.cast(tf.linalg.matrix_transpose(labelled), tf.float32)  # (B, 1, K)
        near = counts * tf.cast(tf.reduce_sum(tf.square(wanted), 2) <= reach**2, tf.float32)

        losses = 0.0
        if "probabilities" in votes:
            said = tf.reshape(votes["probabilities"][..., -landmarks:], [batch, -1, landmarks])
            losses -= counts * tf.math.log(tf.where(near > 0, said, 1 - said) + EPSILON)
        if "offsets" in votes:
            miss = tf.reshape(votes["offsets"], [batch, -1, rank, landmarks]) - wanted
            distance = tf.sqrt(tf.reduce_sum(tf.square(miss), 2) + EPSILON)
            losses += near * distance * (self.offset_weight / reach)
        one_ball = math.pi * reach**rank * (1 if rank == 2 else 4 / 3)
        voters = (
            tf.maximum(primitives.batch_total(near), max(one_ball, 1.0))
            / primitives.replica_count()
        )
        return tf.reduce_sum(losses, [1, 2]) * tf.cast(batch, tf.float32) / voters


def _by_name(predicted: Any, points: tf.Tensor) -> dict[str, tf.Tensor]:
    """The tensors to score, checked against the labels' shape."""
    if points.shape.rank != 3 or None in points.shape[1:]:
        raise ValueError(f"Expected points (batch, landmarks, axes). Received: {points.shape}")
    _, landmarks, rank = points.shape
    channels = {"probabilities": (landmarks, landmarks + 1), "offsets": (rank * landmarks,)}
    if isinstance(predicted, dict):
        votes = {name: predicted[name] for name in channels}
    else:
        is_offsets = predicted.shape[-1] in channels["offsets"]
        votes = {"offsets" if is_offsets else "probabilities": predicted}
    for name, tensor in votes.items():
        if tensor.shape.rank != rank + 2 or tensor.shape[-1] not in channels[name]:
            raise ValueError(
                f"Labels of {landmarks} landmarks in {rank}D do not fit the {name}. "
                f"Received points {points.shape} and {name} {tensor.shape}"
            )
    return votes
