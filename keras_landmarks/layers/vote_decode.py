import math
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._backend import votes as backend
from keras_landmarks._geometry.grids import cells_to_voxels
from keras_landmarks._ops.peaks import cells_within
from keras_landmarks._ops.tensors import sizes
from keras_landmarks._ops.votes import count_landmarks, spread_around
from keras_landmarks.layers._base import Float32Layer, Shape, register
from keras_landmarks.layers.vote_aggregation import VoteAggregation2D, VoteAggregation3D
from keras_landmarks.layers.vote_peaks import VotePeaks

# Landmarks are decoded in groups whose heatmaps hold at most this many cells, or one at a time.
CELLS_AT_ONCE = 2**20
# Room around the grid, so that a point at or just past its edge is not pulled inwards.
MARGIN = 2


@register
class VoteDecode(Float32Layer):
    """Decodes `VoteHead`'s output into points, using `VoteAggregation` and `VotePeaks`.

    Args:
        radius: The voting radius that the network was trained with, in input voxels.
        stride: The size of a cell of the votes' grid, in input voxels.
        threshold: The lowest probability that casts a vote. If no cell reaches it, the score is
            zero and the point is estimated from the most probable cells.
        min_score: The lowest score at which a point counts as found.

    Shapes:
        {"probabilities", "offsets"} -> a dictionary of
        "points" (B, K, D): in input voxels, array index order.
        "scores" (B, K): the vote mass, relative to a perfect network's at that point, in [0, 1].
        "spread" (B, K): the votes' RMS distance from the point, in input voxels.
        "found" (B, K): boolean.

    Example:
        >>> votes = {"probabilities": np.zeros((1, 20, 20, 1)), "offsets": np.zeros((1, 20, 20, 2))}
        >>> votes["probabilities"][0, 10, 2] = 1
        >>> keras.ops.convert_to_numpy(VoteDecode(radius=6, stride=4)(votes)["points"]).tolist()
        [[[41.5, 9.5]]]
    """

    def __init__(
        self,
        *,
        radius: float,
        stride: int = 1,
        threshold: float = 0.5,
        min_score: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not radius > 0 or stride < 1 or stride % 1 or not 0 < threshold <= 1:
            raise ValueError(
                "radius must be positive, stride a positive integer, and threshold in (0, 1]. "
                f"Received: {radius}, {stride} and {threshold}"
            )
        self.radius = float(radius)
        self.stride = int(stride)
        self.threshold = threshold
        self.min_score = min_score
        self.peaks = VotePeaks()

    def build(self, votes_shape: dict[str, Shape]) -> None:
        if not isinstance(votes_shape, dict) or {"probabilities", "offsets"} - set(votes_shape):
            raise ValueError(
                'VoteDecode takes the dictionary of VoteHead, with "probabilities" and "offsets". '
                f"Received shapes: {votes_shape}"
            )
        self.rank = 2 if len(votes_shape["offsets"]) == 4 else 3
        count_landmarks(votes_shape["probabilities"], votes_shape["offsets"], self.rank)
        aggregation = VoteAggregation2D if self.rank == 2 else VoteAggregation3D
        self.aggregation = aggregation(threshold=self.threshold, margin=MARGIN)

    def call(self, votes: dict[str, Tensor]) -> dict[str, Tensor]:
        probabilities, offsets = votes["probabilities"], votes["offsets"]
        landmarks = count_landmarks(probabilities.shape, offsets.shape, self.rank)
        batch, *grid, channels = sizes(probabilities)
        cells = batch * math.prod(size + 2 * MARGIN for size in grid)
        group = _landmarks_at_once(cells, landmarks)

        def decode_group(index: Tensor | int) -> Tensor:
            chosen = ops.expand_dims(
                ops.minimum(index * group + ops.arange(group, dtype="int32"), landmarks - 1), 1
            )
            return self._decode_single(
                _as_images(probabilities, chosen + channels - landmarks),
                _as_images(offsets, chosen + ops.arange(self.rank) * landmarks),
            )

        width = self.rank + 2
        if isinstance(batch, int) and batch == 0:
            return self._outputs(ops.zeros((0, landmarks, width), "float32"))
        groups = (landmarks + group - 1) // group
        if isinstance(groups, int) and groups == 1:
            rows = decode_group(0)
        else:
            rows = primitives.map_rows(decode_group, groups, [group, batch, width])
        rows = ops.reshape(rows, [groups * group, batch, width])
        rows = ops.transpose(rows[:landmarks], [1, 0, 2])
        return self._outputs(ops.reshape(rows, [batch, landmarks, width]))

    def _outputs(self, rows: Tensor) -> dict[str, Tensor]:
        return {
            "points": cells_to_voxels(rows[:, :, : self.rank], self.stride),
            "scores": rows[:, :, self.rank],
            "spread": rows[:, :, self.rank + 1] * self.stride,
            "found": rows[:, :, self.rank] >= self.min_score,
        }

    def _decode_single(self, probabilities: Tensor, offsets: Tensor) -> Tensor:
        """N images of one landmark each -> (N, D + 2): point, score and spread, in cells."""
        count, *grid, _ = shape = sizes(probabilities)
        flat = ops.reshape(probabilities, [count, math.prod(grid)])
        flat = ops.where(flat > 0, flat, 0.0)
        highest = ops.stop_gradient(ops.max(flat, 1))
        # If no cell reaches the threshold, scale the probabilities up to still get an estimate.
        lift = ops.maximum(1.25 * self.threshold / ops.maximum(highest, 1e-20), 1.0)
        lift = ops.where(highest < self.threshold, lift, 1.0)
        probabilities = ops.reshape(flat * ops.expand_dims(lift, 1), shape)

        peaks = self.peaks(self.aggregation(probabilities, offsets))
        points = ops.reshape(peaks["points"], [count, self.rank]) - MARGIN
        mass = ops.reshape(peaks["mass"], [count])
        points = ops.where(ops.expand_dims(mass > 0, 1), points, 0.0)
        perfect = ops.maximum(cells_within(points, self.radius / self.stride, grid), 1.0)
        scores = ops.where(highest < self.threshold, 0.0, ops.minimum(mass / perfect, 1.0))

        spread = spread_around(points, probabilities, offsets, threshold=float(self.threshold))
        return ops.concatenate([points, ops.stack([scores, spread], 1)], 1)

    def compute_output_spec(self, votes: dict[str, Any]) -> dict[str, keras.KerasTensor]:
        shape = votes["offsets"].shape
        each = (shape[0], shape[-1] // self.rank)
        return {
            "points": keras.KerasTensor((*each, self.rank)),
            "scores": keras.KerasTensor(each),
            "spread": keras.KerasTensor(each),
            "found": keras.KerasTensor(each, "bool"),
        }


def _landmarks_at_once(cells: Tensor | int, landmarks: int) -> Tensor | int:
    if isinstance(cells, int):
        return min(max(CELLS_AT_ONCE // max(cells, 1), 1), landmarks)
    if backend.needs_fixed_sizes():
        return landmarks
    return ops.minimum(ops.maximum(CELLS_AT_ONCE // ops.maximum(cells, 1), 1), landmarks)


def _as_images(tensor: Tensor, channels: Tensor) -> Tensor:
    """(B, *S, C) and (G, W) channel numbers -> (G * B, *S, W)."""
    _, *grid, depth = sizes(tensor)
    picked = primitives.gather(ops.reshape(tensor, [-1, depth]), channels, axis=1)
    return ops.reshape(ops.transpose(picked, [1, 0, 2]), [-1, *grid, channels.shape[1]])
