"""The mean shape of a set of landmarks, and the resolutions at which a model searches for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

#: The largest side of the coarse search grid, in voxels. That is about six specimens across.
MAX_SEARCH_SIDE = 192
MAX_SEARCHED_TILT = 65.0  # any rotation is within 63 degrees of one of a cube's 24
#: A photograph is searched in this many turns, and at sizes that differ by this factor.
SEARCHED_TURNS, SEARCHED_SIZE_STEP = 6, 1.6


@dataclass(frozen=True, kw_only=True)
class ShapeModel:
    """What the landmarks of scans and of photographs have in common."""

    rank: ClassVar[int]
    poses: ClassVar[tuple[str, ...]]

    names: Sequence[str]
    mean_shape: Sequence[Sequence[float]]
    mirror: Sequence[int] = ()
    pose: str = "aligned"
    shape_modes: Sequence[Sequence[float]] = ()

    def __post_init__(self) -> None:
        count, rank = len(self.names), self.rank
        if np.shape(self.mean_shape) != (count, rank):
            raise ValueError(
                f"mean_shape must be ({count}, {rank}). Received: {np.shape(self.mean_shape)}"
            )
        if self.pose not in self.poses:
            raise ValueError(f"pose is one of {self.poses}. Received: {self.pose!r}")
        if len(self.mirror) not in (0, count) or any(
            partner >= count or (partner >= 0 and self.mirror[partner] != index)
            for index, partner in enumerate(self.mirror)
        ):
            raise ValueError(
                f"mirror must undo itself over {count} points. Received: {self.mirror}"
            )
        if np.shape(self.shape_modes)[1:] not in [(), (count * rank,)]:
            raise ValueError(
                f"shape_modes must be (M, {count * rank}). Received: {np.shape(self.shape_modes)}"
            )
        self._as_lists(names=str, mean_shape=float, mirror=int, shape_modes=float)

    def _as_lists(self, **kinds: type) -> None:
        """Plain lists, so that a model's configuration can be written as JSON."""
        for field, kind in kinds.items():
            object.__setattr__(self, field, np.array(getattr(self, field), kind).tolist())

    @property
    def shape(self) -> np.ndarray:
        return np.array(self.mean_shape, np.float32)

    @property
    def partners(self) -> np.ndarray:
        """`mirror`, with -1 for every landmark of a specimen that is not symmetric."""
        return np.array(self.mirror or [-1] * len(self.names), np.int32)

    @property
    def reflection(self) -> np.ndarray:
        """The reflection that swaps the mean shape's partners, or else keeps its longest axis."""
        paired = self.partners >= 0
        across = self.shape[paired] - self.shape[self.partners[paired]]
        if self.mirror:
            normal = np.linalg.eigh(across.T @ across).eigenvectors[:, -1]
        else:
            normal = np.linalg.eigh(self.shape.T @ self.shape).eigenvectors[:, 0]
        return (np.eye(self.rank) - 2 * np.outer(normal, normal)).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Anatomy(ShapeModel):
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
        shape_modes: Optional (M, 3 * K) directions in which shapes vary, each shorter than 1. With
            them, a point's radius grows with its distance from where the others place it.
    """

    rank, poses = 3, ("aligned", "any", "as_scanned")

    shape_spread_mm: float
    coarse_spacing_mm: float
    fine_spacing_mm: float
    coarse_size: int = 32
    fine_size: int = 24
    background_quantile: float = 0.25

    @property
    def tolerance_mm(self) -> float:
        """How far a coarse point may lie from the fitted mean shape and still agree with it."""
        return 3 * float(np.hypot(self.coarse_spacing_mm, self.shape_spread_mm))


@dataclass(frozen=True, kw_only=True)
class ImageAnatomy(ShapeModel):
    """The settings of an `ImageLandmarker` besides its weights. `train` derives them from the data.

    Lengths are in pixels of the coarse network, which sees every specimen at one size.

    Args:
        names: The names of the K landmarks.
        mean_shape: Their mean positions (K, 2) as (row, column), relative to their centre, in the
            specimen's usual pose.
        shape_spread: The RMS distance of a landmark from the mean shape aligned to its specimen.
        frame_sizes: The sizes at which a photograph is searched, as the square root of its area,
            the likeliest first. Each finds specimens up to 1.3 times larger or smaller.
        fine_spacing: The size of a pixel of the fine network.
        coarse_size, fine_size: The side of each network's crops, in its own pixels.
        mirror: For a symmetric specimen, the index of each landmark's partner on the other side:
            its own index on the midline, and -1 if it has none. Empty otherwise.
        pose: "aligned" searches every turn and both sides, and lays the specimen on the mean
            shape. Landmarks on one line do not tell the sides apart, so "axis" searches only the
            turns. For a single landmark, "any" trains the networks on every turn and side.
        shape_modes: Optional (M, 2 * K) directions in which shapes vary, each shorter than 1. With
            them, a point's radius grows with its distance from where the others place it.
    """

    rank, poses = 2, ("aligned", "axis", "any")

    shape_spread: float
    frame_sizes: Sequence[float]
    fine_spacing: float
    coarse_size: int = 80
    fine_size: int = 48

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (len(self.frame_sizes) and min(*self.frame_sizes, self.fine_spacing) > 0):
            raise ValueError(
                "frame_sizes and fine_spacing must be positive. "
                f"Received: {self.frame_sizes} and {self.fine_spacing}"
            )
        self._as_lists(frame_sizes=float)

    @property
    def tolerance(self) -> float:
        """How far a coarse point may lie from the fitted mean shape and still agree with it."""
        return 3 * float(np.hypot(1, self.shape_spread))

    @property
    def is_handed(self) -> bool:
        """Whether the networks know one side only, so that the search must try the mirror image."""
        return self.pose == "aligned" and not self.mirror
