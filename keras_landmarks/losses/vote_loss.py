import math
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._geometry.grids import voxels_to_cells
from keras_landmarks._ops.point_labels import is_labelled, points_in
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import register
from keras_landmarks.losses._probabilities import EPSILON, cross_entropy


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
            Logits in place of the probabilities are an error.
        sample_weight: (B,). An example of weight zero counts as unlabelled.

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

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        points = points_in(y_true)
        if sample_weight is not None:
            sample_weight = ops.cast(ops.convert_to_tensor(sample_weight), "float32")
            if any(size != 1 for size in tuple(sample_weight.shape)[1:]):
                raise ValueError(
                    "VoteLoss takes one sample weight for each example. To leave out one point, "
                    f"make it NaN. Received sample_weight of shape {tuple(sample_weight.shape)}"
                )
            sample_weight = ops.reshape(sample_weight, [-1]) * ops.ones_like(points[:, 0, 0])
            # Otherwise its cells would still count among the voters that divide the batch's loss.
            points = ops.where(ops.reshape(sample_weight, [-1, 1, 1]) != 0, points, math.nan)
        return super().__call__(points, y_pred, sample_weight)

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        points = points_in(y_true)
        votes = _by_name(y_pred, points)
        batch, *grid, _ = sizes(next(iter(votes.values())))
        _, landmarks, rank = sizes(points)
        reach = self.radius / self.stride

        labelled = ops.expand_dims(is_labelled(points), -1)
        targets = voxels_to_cells(ops.where(labelled, points, 0.0), self.stride)
        axes = [ops.arange(size, dtype="int32") for size in grid]
        cells = ops.stack(ops.meshgrid(*axes, indexing="ij"), -1)
        cells, count = ops.cast(ops.reshape(cells, [-1, rank, 1]), "float32"), math.prod(grid)
        wanted = ops.expand_dims(ops.transpose(targets, [0, 2, 1]), 1) - cells  # (B, V, D, K)
        counts = ops.transpose(labelled, [0, 2, 1])  # (B, 1, K)
        near = counts & (ops.sum(ops.square(wanted), 2) <= reach**2)

        losses = 0.0
        if "probabilities" in votes:
            said = ops.reshape(votes["probabilities"][..., -landmarks:], [batch, count, landmarks])
            losses = cross_entropy(said, near, counts, "VoteLoss")
        if "offsets" in votes:
            miss = ops.reshape(votes["offsets"], [batch, count, rank, landmarks]) - wanted
            distance = ops.sqrt(ops.sum(ops.square(miss), 2) + EPSILON)
            losses = losses + ops.where(near, distance * (self.offset_weight / reach), 0.0)
        one_ball = math.pi * reach**rank * (1 if rank == 2 else 4 / 3)
        voters = (
            ops.maximum(primitives.batch_total(ops.cast(near, "float32")), max(one_ball, 1.0))
            / primitives.replica_count()
        )
        return ops.sum(losses, [1, 2]) * ops.cast(batch, "float32") / voters


def _by_name(predicted: Any, points: Tensor) -> dict[str, Tensor]:
    """The tensors to score, checked against the labels' shape."""
    if len(points.shape) != 3 or None in tuple(points.shape)[1:]:
        raise ValueError(f"Expected points (batch, landmarks, axes). Received: {points.shape}")
    _, landmarks, rank = points.shape
    channels = {"probabilities": (landmarks, landmarks + 1), "offsets": (rank * landmarks,)}
    if isinstance(predicted, dict):
        votes = {name: predicted[name] for name in channels}
    else:
        is_offsets = predicted.shape[-1] in channels["offsets"]
        votes = {"offsets" if is_offsets else "probabilities": predicted}
    for name, tensor in votes.items():
        if len(tensor.shape) != rank + 2 or tensor.shape[-1] not in channels[name]:
            raise ValueError(
                f"Labels of {landmarks} landmarks in {rank}D do not fit the {name}. "
                f"Received points {points.shape} and {name} {tensor.shape}"
            )
    return votes
