"""Draws a scan with its points: whole in three projections, and close up in three slices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from keras_landmarks._geometry.affines import centre_of, index_to_mm, mm_to_index, voxel_spacing
from keras_landmarks._tasks.landmarks.pictures import draw_scale, mark, mark_all, write
from keras_landmarks._tasks.landmarks.specimens import Located, View
from keras_landmarks.io import Scan

PANEL, WHOLE_PANEL = 160, 240
GAP = 4
VOXELS_A_PICTURE = 48
FEWEST_FOR_AXES = 6
MOST_PROJECTED_VOXELS = 2_500_000
PLANE_NAMES = ("axial", "coronal", "sagittal")
# The LPS directions of each panel's x and y axes, in the radiological convention.
PLANES = np.array([[[1, 0, 0], [0, 1, 0]], [[1, 0, 0], [0, 0, -1]], [[0, 1, 0], [0, 0, -1]]])


@dataclass(frozen=True)
class ScanView(View):
    scan: Scan

    def close_up(self, point: np.ndarray, radius: float, label: np.ndarray | None) -> np.ndarray:
        voxel = voxel_spacing(self.scan.affine).prod() ** (1 / 3)
        away = np.zeros(3) if label is None else label - point
        step = max(VOXELS_A_PICTURE * voxel, 2.5 * np.linalg.norm(away)) / PANEL
        pixels = (np.moveaxis(np.indices((PANEL, PANEL))[::-1], 0, -1) - centre_of(PANEL)) * step
        panels = _grey([_look_up(self.scan, point + pixels @ plane) for plane in PLANES])
        middle = np.full(2, centre_of(PANEL))
        for panel, plane in zip(panels, PLANES, strict=True):
            shown = None if label is None else middle + plane @ away / step
            mark(ImageDraw.Draw(panel), middle, radius / step, shown)
        return _side_by_side(panels, PLANE_NAMES, step)

    def whole(self, located: Located, labels: np.ndarray | None) -> np.ndarray:
        """Like radiographs of the brighter voxels, along the principal axes of the found points."""
        skip = int(np.ceil(np.cbrt(self.scan.array.size / MOST_PROJECTED_VOXELS)))
        values = np.nan_to_num(
            self.scan.array[::skip, ::skip, ::skip].astype(np.float32), posinf=0, neginf=0
        )
        values = np.clip(values, *np.percentile(values.ravel()[::7], [25, 99.9]))
        bright = values >= values.mean()
        weights = np.square((values[bright] - values.mean()) / (np.ptp(values) or 1))
        # The jitter keeps the grid of voxels from showing as stripes.
        jitter = np.random.default_rng(0).random((len(weights), 3), np.float32) - 0.5
        positions = index_to_mm((np.argwhere(bright) + jitter) * skip, self.scan.affine)
        found, axes, names = located.points[located.found], np.eye(3), PLANE_NAMES
        if len(found) >= FEWEST_FOR_AXES:
            axes, names = np.linalg.eigh(np.cov(found.T)).eigenvectors.T[::-1].copy(), ("",) * 3
            axes[2] *= np.linalg.det(axes)  # A mirror image would mislead.
        positions = positions @ axes.T
        extremes = np.vstack([positions.min(0), positions.max(0), found @ axes.T])
        centre = (extremes.min(0) + extremes.max(0)) / 2
        step = 1.05 * np.ptp(extremes, axis=0).max() / WHOLE_PANEL or 1.0
        sums, projections = [], []
        for plane in PLANES / step:
            projections.append(
                np.column_stack([plane @ axes, centre_of(WHOLE_PANEL) - plane @ centre])
            )
            x, y = (positions @ plane.T + projections[-1][:, -1]).round().astype(int).T
            total = np.bincount(y * WHOLE_PANEL + x, weights, WHOLE_PANEL**2)
            sums.append(total.reshape(WHOLE_PANEL, WHOLE_PANEL))
        voxel = float(skip * voxel_spacing(self.scan.affine).max() / step)
        blur = ImageFilter.GaussianBlur(0.4 * voxel)
        panels = [panel.filter(blur) for panel in _grey(sums)]
        for panel, projection in zip(panels, projections, strict=True):
            mark_all(ImageDraw.Draw(panel), located, labels, projection)
        return _side_by_side(panels, names, step)


def _grey(planes: list[np.ndarray]) -> list[Image.Image]:
    values = np.array(planes)
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, [1, 99.7]) if known.size else (0, 1)
    grey = np.nan_to_num(np.clip((values - low) / (high - low or 1), 0, 1)) ** 0.7 * 255
    return [Image.fromarray(plane.astype(np.uint8)).convert("RGB") for plane in grey]


def _side_by_side(
    panels: list[Image.Image], names: Sequence[str], mm_per_pixel: float
) -> np.ndarray:
    side = panels[0].width
    picture = Image.new("RGB", (3 * side + 2 * GAP, side), "white")
    for index, (panel, name) in enumerate(zip(panels, names, strict=True)):
        write(ImageDraw.Draw(panel), (4, 2), name)
        picture.paste(panel, (index * (side + GAP), 0))
    draw_scale(ImageDraw.Draw(picture), mm_per_pixel, "mm")
    return np.asarray(picture)


def _look_up(scan: Scan, positions_mm: np.ndarray) -> np.ndarray:
    indices = mm_to_index(positions_mm, scan.affine).round().astype(int)
    clipped = np.clip(indices, 0, np.array(scan.array.shape) - 1)
    values = scan.array[clipped[..., 0], clipped[..., 1], clipped[..., 2]]
    return np.where((indices == clipped).all(-1), values, np.nan)
