"""The mean shape of a set of landmarks, and the resolutions at which a model searches for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

#: The largest side of the coarse search grid, in voxels. That is about six specimens across.
MAX_SEARCH_SIDE = 192
MAX_SEARCHED_TILT = 65.0  # any rotation is within 63 degrees of one of a cube's 24


@dataclass(frozen=True, kw_only=True)
class Anatomy:
    """The settings of a `ScanLandmarker` besides its weights. `train` derives them from the data.

    Args:
        names: The names of the K landmarks.
        mean_shape: Their mean positions (K, 3), in millimetres, relative to their centre.
        shape_spread_mm: The RMS distance of a landmark from the mean shape aligned to its specimen.
        coarse_spacing_mm, coarse_size: The voxel size and side of the coarse network's crops.
        fine_spacing_mm, fine_size: The same for the fine network's crop around each landmark.
        mirror: For a symmetric specimen, the index of each landmark's partner on the other side:
            its own index on the midline, and -1 if it has none. Empty otherwise.
        background_quantile: The quantile of a scan's intensities that is normalised to zero.
        pose: "aligned" searches 24 orientations and rotates the specimen onto the mean shape.
            Landmarks on one line do not define a rotation. For them, "any" trains the networks on
            every rotation, and "as_scanned" only on the orientation in the scanner.
    """

    names: Sequence[str]
    mean_shape: Sequence[Sequence[float]]
    shape_spread_mm: float
    coarse_spacing_mm: float
    fine_spacing_mm: float
    coarse_size: int = 32
    fine_size: int = 24
    mirror: Sequence[int] = ()
    background_quantile: float = 0.25
    pose: str = "aligned"

    def __post_init__(self) -> None:
        count = len(self.names)
        if np.shape(self.mean_shape) != (count, 3):
            raise ValueError(
                f"mean_shape must be ({count}, 3). Received: {np.shape(self.mean_shape)}"
            )
        if self.pose not in ("aligned", "any", "as_scanned"):
            raise ValueError(f'pose is "aligned", "any" or "as_scanned". Received: {self.pose!r}')
        if len(self.mirror) not in (0, count) or any(
            partner >= count or (partner >= 0 and self.mirror[partner] != index)
            for index, partner in enumerate(self.mirror)
        ):
            raise ValueError(
                f"mirror must undo itself over {count} points. Received: {self.mirror}"
            )
        # Plain lists, so that a model's configuration can be written as JSON.
        for field, kind in [("names", str), ("mean_shape", float), ("mirror", int)]:
            object.__setattr__(self, field, np.array(getattr(self, field), kind).tolist())

    @property
    def shape(self) -> np.ndarray:
        return np.array(self.mean_shape, np.float32)

    @property
    def tolerance_mm(self) -> float:
        """How far a coarse point may lie from the fitted mean shape and still agree with it."""
        return 3 * float(np.hypot(self.coarse_spacing_mm, self.shape_spread_mm))

    @property
    def partners(self) -> np.ndarray:
        """`mirror`, with -1 for every landmark of a specimen that is not symmetric."""
        return np.array(self.mirror or [-1] * len(self.names), np.int32)

    @property
    def reflection(self) -> np.ndarray:
        """The (3, 3) reflection that swaps the partners of the mean shape."""
        paired = self.partners >= 0
        across = self.shape[paired] - self.shape[self.partners[paired]]
        normal = np.linalg.eigh(across.T @ across).eigenvectors[:, -1]
        return (np.eye(3) - 2 * np.outer(normal, normal)).astype(np.float32)
