from typing import Any, ClassVar

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.votes import count_landmarks, sum_votes
from keras_landmarks.layers._base import Float32Layer, Shape, register


class BaseVoteAggregation(Float32Layer):
    rank: ClassVar[int]

    def __init__(
        self,
        *,
        threshold: float = 0.5,
        interpolation: str = "linear",
        margin: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if interpolation not in ("linear", "nearest"):
            raise ValueError(
                f'interpolation must be "linear" or "nearest". Received: {interpolation!r}'
            )
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold must lie in [0, 1]. Received: {threshold}")
        if margin < 0:
            raise ValueError(f"margin must not be negative. Received: {margin}")
        self.threshold = threshold
        self.interpolation = interpolation
        self.margin = margin

    def call(self, probabilities: Tensor, offsets: Tensor) -> Tensor:
        count_landmarks(probabilities.shape, offsets.shape, self.rank)
        return sum_votes(
            probabilities,
            offsets,
            threshold=float(self.threshold),
            interpolation=self.interpolation,
            margin=int(self.margin),
        )

    def compute_output_shape(self, probabilities_shape: Shape, offsets_shape: Shape) -> Shape:
        landmarks = count_landmarks(probabilities_shape, offsets_shape, self.rank)
        batch, *grid, _ = probabilities_shape
        return (batch, *(size and size + 2 * self.margin for size in grid), landmarks)


@register
class VoteAggregation3D(BaseVoteAggregation):
    """Sums the votes of all voxels into one heatmap for each landmark.

    Every probability of at least `threshold` is one vote of that weight, for the place that its
    offset points to. Weight that falls outside the heatmap is dropped, and so is a vote whose
    probability or offset is not finite.

    Only the votes that are cast have a gradient, unless a heatmap is empty. That heatmap has the
    gradient it would have with a threshold of zero, so a network that does not vote yet can learn.

    Args:
        threshold: The lowest probability that casts a vote.
        interpolation: "linear" shares a vote among the surrounding voxels, and is differentiable
            in both inputs. "nearest" gives it to `index + floor(offset + 0.5)`.
        margin: Voxels added to each side of the heatmaps, to catch votes just outside.

    Shapes:
        probabilities: (B, *S, 1 + K) with background first, or (B, *S, K).
        offsets: (B, *S, 3 * K); channel = axis * K + landmark; target minus voter, in voxels.
        Returns heatmaps (B, *S, K).

    Example:
        >>> probabilities, offsets = np.ones((1, 1, 1, 3, 1)), np.zeros((1, 1, 1, 3, 3))
        >>> offsets[..., 2] = [1, 0, -0.5]
        >>> heatmaps = VoteAggregation3D()(probabilities, offsets)
        >>> keras.ops.convert_to_numpy(heatmaps).ravel().tolist()
        [0.0, 2.5, 0.5]
    """

    rank = 3


@register
class VoteAggregation2D(BaseVoteAggregation):
    """`VoteAggregation3D` for images, with the same arguments.

    Shapes:
        probabilities: (B, H, W, 1 + K) with background first, or (B, H, W, K).
        offsets: (B, H, W, 2 * K): K row offsets, then K column offsets.
        Returns heatmaps (B, H, W, K).

    Example:
        >>> tuple(VoteAggregation2D()(np.ones((1, 4, 5, 2)), np.zeros((1, 4, 5, 4))).shape)
        (1, 4, 5, 2)
    """

    rank = 2
