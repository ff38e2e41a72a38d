from typing import Any

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.peaks import heaviest_window
from keras_landmarks.layers._base import Float32Layer, Shape, register


@register
class VotePeaks(Float32Layer):
    """Finds the window with the largest sum in each 2D or 3D heatmap: its centroid and its mass.

    Use mass as the confidence. A peak's height can fall to an eighth if it lies between voxels.

    Args:
        window: The window's side, in voxels.

    Shapes:
        (B, *S, K) -> {"points": (B, K, D) in array index order, "mass": (B, K)}

    Example:
        >>> heatmaps = np.zeros((1, 5, 6, 1))
        >>> heatmaps[0, 2, 3:5, 0] = [3, 1]
        >>> keras.ops.convert_to_numpy(VotePeaks()(heatmaps)["points"]).tolist()
        [[[2.0, 3.25]]]
    """

    def __init__(self, *, window: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if window < 1:
            raise ValueError(f"window must be positive. Received: {window}")
        self.window = window

    def call(self, heatmaps: Tensor) -> dict[str, Tensor]:
        self.compute_output_shape(tuple(heatmaps.shape))
        points, mass = heaviest_window(heatmaps, window=int(self.window))
        return {"points": points, "mass": mass}

    def compute_output_shape(self, heatmaps_shape: Shape) -> dict[str, Shape]:
        if len(heatmaps_shape) not in (4, 5):
            raise ValueError(
                f"Expected (batch, 2 or 3 spatial axes, landmarks). Received: {heatmaps_shape}"
            )
        batch, *grid, landmarks = heatmaps_shape
        return {"points": (batch, landmarks, len(grid)), "mass": (batch, landmarks)}
