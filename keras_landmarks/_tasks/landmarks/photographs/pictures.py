"""Draws a photograph with its points, whole and close up."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from keras_landmarks._geometry.affines import mm_to_index
from keras_landmarks._tasks.landmarks.pictures import draw_scale, mark, mark_all
from keras_landmarks._tasks.landmarks.specimens import Located, View

WHOLE, PANEL_HEIGHT, PANEL_WIDTH = 560, 200, 480
#: A close-up spans at least this many radii, and this many of the photograph's pixels.
RADII_ACROSS, LEAST_PIXELS = 8, 48


@dataclass(frozen=True)
class PhotographView(View):
    pixels: np.ndarray
    #: From (row, column) to the points' coordinates.
    affine: np.ndarray

    def whole(self, located: Located, labels: np.ndarray | None) -> np.ndarray:
        size = np.array(self.pixels.shape[1::-1])
        # Skipping pixels first keeps a large photograph from costing more than its prediction.
        skipped = max(size.max() // (3 * WHOLE), 1)
        shown = np.maximum(np.round(size * WHOLE / size.max()), 1).astype(int)
        picture = Image.fromarray(self.pixels[::skipped, ::skipped]).resize(tuple(shown))
        zoom = (shown / size)[:, None]
        projection = zoom * np.linalg.inv(self.affine)[[1, 0]] + (zoom - 1) / 2 * (0, 0, 1)
        mark_all(ImageDraw.Draw(picture), located, labels, projection)
        return np.asarray(picture)

    def close_up(self, point: np.ndarray, radius: float, label: np.ndarray | None) -> np.ndarray:
        centre = mm_to_index(point, self.affine)
        away = np.zeros(2) if label is None else mm_to_index(label, self.affine) - centre
        step = max(LEAST_PIXELS, RADII_ACROSS * radius, 2.5 * np.linalg.norm(away)) / PANEL_HEIGHT
        middle = np.array([PANEL_WIDTH, PANEL_HEIGHT]) // 2
        rows, columns = (
            np.round(at + np.arange(-half, half) * step).astype(int)
            for at, half in zip(centre, middle[::-1], strict=True)
        )
        height, width, _ = self.pixels.shape
        shown = self.pixels[np.ix_(rows % height, columns % width)]
        shown[rows // height != 0] = shown[:, columns // width != 0] = 128
        picture = Image.fromarray(shown)
        pen = ImageDraw.Draw(picture)
        mark(pen, middle, radius / step, None if label is None else middle + away[::-1] / step)
        draw_scale(pen, step, "px")
        return np.asarray(picture)
