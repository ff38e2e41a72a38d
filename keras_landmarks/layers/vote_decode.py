import math
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._backend import primitives
from keras_landmarks._geometry.grids import cells_to_voxels
from keras_landmarks._ops.peaks import cells_within
from keras_landmarks._ops.tensors import sizes
from keras_landmarks._ops.votes import count_landmarks, find_votes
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
        >>> VoteDecode(radius=6, stride=4)(votes)["points"].numpy().tolist()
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

    def call(self, votes: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        probabilities, offsets = votes["probabilities"], votes["offsets"]
        landmarks = count_landmarks(probabilities.shape, offsets.shape, self.rank)
        batch, *grid, channels = sizes(probabilities)
        cells = batch * math.prod(size + 2 * MARGIN for size in grid)
        group = tf.minimum(tf.maximum(CELLS_AT_ONCE // tf.maximum(cells, 1), 1), landmarks)

        def decode_group(index: tf.Tensor) -> tf.Tensor:
            chosen = tf.expand_dims(tf.minimum(index * group + tf.range(group), landmarks - 1), 1)
            return self._decode_single(
                _as_images(probabilities, chosen + channels - landmarks),
                _as_images(offsets, chosen + tf.range(self.rank) * landmarks),
            )

        width = self.rank + 2
        rows = primitives.map_rows(
            decode_group, (landmarks + group - 1) // group, [group, batch, width]
        )
        rows = tf.transpose(tf.reshape(rows, [-1, batch, width])[:landmarks], [1, 0, 2])
        rows = tf.reshape(rows, [batch, landmarks, width])
        return {
            "points": cells_to_voxels(rows[:, :, : self.rank], self.stride),
            "scores": rows[:, :, self.rank],
            "spread": rows[:, :, self.rank + 1] * self.stride,
            "found": rows[:, :, self.rank] >= self.min_score,
        }

    def _decode_single(self, probabilities: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        """N images of one landmark each -> (N, D + 2): point, score and spread, in cells."""
        count, *grid, _ = shape = sizes(probabilities)
        flat = tf.reshape(probabilities, [count, -1])
        flat = tf.where(flat > 0, flat, 0.0)
        highest = tf.stop_gradient(tf.reduce_max(flat, 1))
        # If no cell reaches the threshold, scale the probabilities up to still get an estimate.
        lift = tf.maximum(1.25 * self.threshold / tf.maximum(highest, 1e-20), 1.0)
        lift = tf.where(highest < self.threshold, lift, 1.0)
        probabilities = tf.reshape(flat * tf.expand_dims(lift, 1), shape)

        peaks = self.peaks(self.aggregation(probabilities, offsets))
        points = tf.reshape(peaks["points"], [count, self.rank]) - MARGIN
        mass = tf.reshape(peaks["mass"], [count])
        points = tf.where(tf.expand_dims(mass > 0, 1), points, 0.0)
        perfect = tf.maximum(cells_within(points, self.radius / self.stride, grid), 1.0)
        scores = tf.where(highest < self.threshold, 0.0, tf.minimum(mass / perfect, 1.0))

        cast = find_votes(probabilities, offsets, self.threshold)
        misses = tf.cast(cast.voter, tf.float32) + cast.offset - tf.gather(points, cast.image)
        terms = tf.stack([cast.weight * tf.reduce_sum(tf.square(misses), 1), cast.weight], 1)
        sums = tf.scatter_nd(tf.expand_dims(cast.image, 1), terms, [count, 2])
        spread = tf.sqrt(sums[:, 0] / tf.maximum(sums[:, 1], 1e-20) + 1e-12)
        return tf.concat([points, tf.stack([scores, spread], 1)], 1)

    def compute_output_spec(self, votes: dict[str, Any]) -> dict[str, keras.KerasTensor]:
        shape = votes["offsets"].shape
        each = (shape[0], shape[-1] // self.rank)
        return {
            "points": keras.KerasTensor((*each, self.rank)),
            "scores": keras.KerasTensor(each),
            "spread": keras.KerasTensor(each),
            "found": keras.KerasTensor(each, "bool"),
        }


def _as_images(tensor: tf.Tensor, channels: tf.Tensor) -> tf.Tensor:
    """(B, *S, C) and (G, W) channel numbers -> (G * B, *S, W)."""
    _, *grid, depth = sizes(tensor)
    picked = tf.gather(tf.reshape(tensor, [-1, depth]), channels, axis=1)
    return tf.reshape(tf.transpose(picked, [1, 0, 2]), [-1, *grid, channels.shape[1]])
