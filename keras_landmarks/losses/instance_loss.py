import math
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.instance_targets import dilated, targets
from keras_landmarks._ops.instances import squared_radius
from keras_landmarks._ops.tensors import is_finite, sizes
from keras_landmarks.layers._base import register
from keras_landmarks.losses._probabilities import cross_entropy

# The weight of a background voxel, unless it is within RIM voxels of an object that weighs more.
BACKGROUND_WEIGHT, RIM = 0.4, 2
# This share of a typical volume is added to each object's, which bounds the weight of a speck.
SPECK = 0.08
# It brings the loss of a usual image to about 1.
SCALE = 6.0


@register
class InstanceLoss(keras.losses.Loss):
    """Trains the inputs of `VoteInstances` from label maps, and builds the offsets by itself.

    It sums the cross-entropy of the foreground, and each vote's distance from the centroid of its
    object, in radii of that object. The voxels of a small object weigh more than a large one's.

    Args:
        object_size: The diameter of a typical object, in voxels.
        offset_weight: The cost of missing the centre by one radius, relative to cross-entropy.

    Shapes:
        y_true: labels (B, *S) or (B, *S, 1), or {"labels": ...}. 0 is background, and each other
            number is one object. A negative number or NaN marks a voxel that is ignored.
        y_pred: {"probabilities": (B, *S, 1), "offsets": (B, *S, D)}, as `VoteHead(1)` gives them.
        sample_weight: (B,).

    Example:
        >>> votes = {"probabilities": np.ones((1, 1, 3, 1)), "offsets": np.zeros((1, 1, 3, 2))}
        >>> votes["offsets"][..., 1] = [1, 0, -1]
        >>> float(InstanceLoss()(np.full((1, 1, 3), 7), votes)) < 0.5
        True
    """

    def __init__(
        self, *, object_size: float = 16.0, offset_weight: float = 2.0, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if not object_size > 0:
            raise ValueError(f"object_size must be positive. Received: {object_size}")
        self.object_size = object_size
        self.offset_weight = offset_weight

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        labels = _whole_numbers(y_true, y_pred)
        # Keras casts labels to float32, which keeps only 24 bits of a number.
        halves = ops.stack([labels // 2**16, labels % 2**16], -1)
        return super().__call__(halves, y_pred, sample_weight)

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        high, low = ops.unstack(ops.cast(y_true, "int32"), axis=-1)
        labels = high * 2**16 + low
        batch, *grid = sizes(labels)
        rank, flat, wanted = len(grid), ops.reshape(labels, [-1]), targets(labels)

        typical = math.pi * (self.object_size / 2) ** rank * (1 if rank == 2 else 4 / 3)
        weights = ops.where(flat > 0, ops.rsqrt(wanted.volumes / typical + SPECK), 0.0)
        around = ops.where(flat > 0, weights, dilated(weights, grid, RIM))
        said = ops.reshape(y_pred["probabilities"], [-1])
        entropy = cross_entropy(said, flat > 0, flat >= 0, "InstanceLoss")

        miss = ops.reshape(y_pred["offsets"], [-1, rank]) - wanted.offsets
        distance = ops.sqrt(ops.sum(ops.square(miss), 1) + 1e-4)
        radii = ops.sqrt(squared_radius(wanted.volumes, rank)) + 1
        losses = entropy * ops.maximum(around, BACKGROUND_WEIGHT)
        losses = losses + distance * (self.offset_weight * weights / radii)
        return SCALE * ops.mean(ops.reshape(losses, [batch, math.prod(grid)]), 1)


def _whole_numbers(labels: Any, votes: Any) -> Tensor:
    """(B, *S) int32, checked against the votes' shapes."""
    if not isinstance(votes, Mapping) or not votes.keys() >= {"probabilities", "offsets"}:
        raise ValueError(
            'InstanceLoss takes a dictionary of "probabilities" and "offsets". For fit, give it '
            'the labels\' key: keras.Model(images, {"labels": votes}).'
        )
    labels = ops.convert_to_tensor(labels["labels"] if isinstance(labels, Mapping) else labels)
    shape = tuple(votes["offsets"].shape)
    if len(labels.shape) == len(shape) and labels.shape[-1] == 1:
        labels = ops.squeeze(labels, -1)
    pairs = zip(labels.shape, shape, strict=False)
    fits = len(labels.shape) == len(shape) - 1 and all(None in x or x[0] == x[1] for x in pairs)
    if not fits or (shape[-1], votes["probabilities"].shape[-1]) != (len(shape) - 2, 1):
        raise ValueError(
            "Expected labels (batch, *S), probabilities (batch, *S, 1) and offsets (batch, *S, D). "
            f"Received: {tuple(labels.shape)}, {tuple(votes['probabilities'].shape)} and {shape}"
        )
    if keras.backend.is_float_dtype(labels.dtype):
        labels = ops.where(is_finite(labels), labels, -1.0)
    return ops.cast(labels, "int32")
