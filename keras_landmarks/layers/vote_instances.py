from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._ops import instances
from keras_landmarks._ops.tensors import sizes
from keras_landmarks._ops.votes import SAME_GRID, count_landmarks
from keras_landmarks.layers._base import Float32Layer, Shape, register
from keras_landmarks.layers.vote_aggregation import VoteAggregation2D, VoteAggregation3D


@register
class VoteInstances(Float32Layer):
    """Tells objects apart in 2D or 3D, where each foreground voxel votes for its object's centre.

    `VoteAggregation` counts the votes, and the voxels whose votes lead up to one peak are one
    object. The time depends on the number of voxels, and not on the number of objects.

    Args:
        threshold: The lowest probability that casts a vote. Other voxels are background, and so
            are those whose probability or offset is not finite.
        max_instances: The number of rows, M. Beyond it, the smallest objects are dropped, so a
            `num_instances` of M means that there may be more.
        min_size: The fewest voxels of an object.
        min_score: The lowest score of an object.
        min_distance: Peaks that are nearer than this on every axis are one object.
        hops: How often a vote goes on along the offset of the voxel that it lands on. That gathers
            the votes of an object which is larger than the network sees well. It joins two objects
            if the centre of one lies inside the other.
        merge_depth: If given, a peak joins a larger object when it lies this many voxels deep in a
            disc or ball of that object's size. That mends a large object with several peaks.

    Shapes:
        probabilities (B, *S, 1), and offsets (B, *S, D) from voter to centre -> a dictionary of
        "labels" (B, *S) int32: 0 is background. Objects are numbered in their peaks' array order.
        "points" (B, M, D): the mean of each object's votes. Object n is row n - 1; the rest is 0.
        "scores" (B, M): its voxels' mean probability, less as far as their votes disagree.
        "num_instances" (B,) int32.

    Example:
        >>> probabilities, offsets = np.ones((1, 1, 8, 1)), np.zeros((1, 1, 8, 2))
        >>> offsets[..., 1] = [1, 0, -1, 2, 1, 0, -1, -2]
        >>> keras.ops.convert_to_numpy(VoteInstances()(probabilities, offsets)["labels"]).tolist()
        [[[1, 1, 1, 2, 2, 2, 2, 2]]]
    """

    def __init__(
        self,
        *,
        threshold: float = 0.5,
        max_instances: int = 10_000,
        min_size: int = 1,
        min_score: float = 0.0,
        min_distance: int = 3,
        hops: int = 0,
        merge_depth: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not 0 < threshold <= 1 or not 0 <= min_score <= 1:
            raise ValueError(
                "threshold must lie in (0, 1], and min_score in [0, 1]. "
                f"Received: {threshold} and {min_score}"
            )
        if min(max_instances, min_size, min_distance - 1, hops + 1) < 1:
            raise ValueError(
                "max_instances and min_size must be at least 1, min_distance 2 and hops 0. "
                f"Received: {max_instances}, {min_size}, {min_distance} and {hops}"
            )
        self.threshold = float(threshold)
        self.max_instances = int(max_instances)
        self.min_size = int(min_size)
        self.min_score = float(min_score)
        self.min_distance = int(min_distance)
        self.hops = int(hops)
        self.merge_depth = None if merge_depth is None else int(merge_depth)

    def build(self, probabilities_shape: Shape, offsets_shape: Shape) -> None:
        rank = _rank(probabilities_shape, offsets_shape)
        aggregation = VoteAggregation2D if rank == 2 else VoteAggregation3D
        self.aggregation = aggregation(interpolation="nearest")

    def call(self, probabilities: Tensor, offsets: Tensor) -> dict[str, Tensor]:
        _rank(probabilities.shape, offsets.shape)
        probabilities, offsets = (ops.cast(x, "float32") for x in (probabilities, offsets))
        if None in (*probabilities.shape, *offsets.shape):
            same = ops.stack(sizes(probabilities)[:-1]) == ops.stack(sizes(offsets)[:-1])
            offsets = primitives.checked(offsets, same, SAME_GRID)
        voters = instances.voters_of(probabilities, offsets, threshold=self.threshold)
        landings, *whole_votes = instances.landings(voters, probabilities, hops=self.hops)
        # Whole votes add up exactly, so every runtime finds the same peaks.
        heatmaps = ops.stop_gradient(self.aggregation(*whole_votes))
        peaks = instances.summits(heatmaps, landings, reach=self.min_distance - 1)
        if self.merge_depth is not None:
            peaks = instances.merged(voters, peaks, probabilities, depth=self.merge_depth)
        return instances.objects(
            voters,
            peaks,
            probabilities,
            min_size=self.min_size,
            min_score=self.min_score,
            max_instances=self.max_instances,
        )

    def compute_output_spec(self, probabilities: Any, offsets: Any) -> dict[str, keras.KerasTensor]:
        batch, *grid, rank = offsets.shape
        return {
            "labels": keras.KerasTensor((batch, *grid), "int32"),
            "points": keras.KerasTensor((batch, self.max_instances, rank)),
            "scores": keras.KerasTensor((batch, self.max_instances)),
            "num_instances": keras.KerasTensor((batch,), "int32"),
        }


def _rank(probabilities: Shape, offsets: Shape) -> int:
    rank = len(offsets) - 2
    if rank not in (2, 3) or offsets[-1] != rank or probabilities[-1] != 1:
        raise ValueError(
            "Expected probabilities (batch, *S, 1) and offsets (batch, *S, D), for 2 or 3 spatial "
            f"axes. Received: {tuple(probabilities)} and {tuple(offsets)}"
        )
    count_landmarks(probabilities, offsets, rank)
    return rank
