"""Draws a landmark on the axial, coronal and sagittal slices through it."""

import numpy as np
from PIL import Image, ImageDraw

from keras_landmarks._geometry.affines import centre_of, mm_to_index
from keras_landmarks.io import Scan

PANEL = 160
GAP = 4
PREDICTED, LABELLED = (255, 120, 0), (0, 200, 255)
LEGEND, LABEL_LEGEND = "orange: predicted, with its 90% radius", "blue: labelled"
PLANE_NAMES = ("axial", "coronal", "sagittal")
# The LPS directions of each panel's x and y axes, in the radiological convention.
PLANES = np.array([[[1, 0, 0], [0, 1, 0]], [[1, 0, 0], [0, 0, -1]], [[0, 1, 0], [0, 0, -1]]])


def three_slices(
    scan: Scan, point_mm: np.ndarray, radius_mm: float, label_mm: np.ndarray | None, side_mm: float
) -> np.ndarray:
    step = side_mm / PANEL
    pixels = (np.moveaxis(np.indices((PANEL, PANEL))[::-1], 0, -1) - centre_of(PANEL)) * step
    panels = np.array([_look_up(scan, point_mm + pixels @ plane) for plane in PLANES])
    known = panels[np.isfinite(panels)]
    low, high = np.percentile(known, [1, 99.7]) if known.size else (0, 1)
    grey = np.nan_to_num(np.clip((panels - low) / (high - low or 1), 0, 1)) ** 0.7 * 255

    picture = Image.new("RGB", (3 * PANEL + 2 * GAP, PANEL), "white")
    for index, plane in enumerate(PLANES):
        panel = Image.fromarray(grey[index].astype(np.uint8)).convert("RGB")
        pen, middle = ImageDraw.Draw(panel), (centre_of(PANEL),) * 2
        if label_mm is not None:
            pen.circle(tuple(middle + plane @ (label_mm - point_mm) / step), 3, LABELLED)
        pen.circle(middle, 2, PREDICTED)
        pen.circle(middle, float(np.clip(radius_mm / step, 0, PANEL)), outline=PREDICTED)
        _write(pen, (4, 2), PLANE_NAMES[index])
        picture.paste(panel, (index * (PANEL + GAP), 0))
    _draw_scale(ImageDraw.Draw(picture), step)
    return np.asarray(picture)


def _draw_scale(pen: ImageDraw.ImageDraw, mm_per_pixel: float) -> None:
    most_mm = PANEL / 3 * mm_per_pixel
    decade = 10 ** np.floor(np.log10(most_mm))
    length_mm = max(decade * factor for factor in (0.5, 1, 2, 5) if decade * factor <= most_mm)
    pen.rectangle((4, PANEL - 8, 4 + length_mm / mm_per_pixel, PANEL - 4), "white", "black")
    _write(pen, (4, PANEL - 22), f"{length_mm:g} mm")


def _write(pen: ImageDraw.ImageDraw, corner: tuple[int, int], text: str) -> None:
    pen.text(corner, text, "white", font_size=11, stroke_width=1, stroke_fill="black")


def _look_up(scan: Scan, positions_mm: np.ndarray) -> np.ndarray:
    indices = mm_to_index(positions_mm, scan.affine).round().astype(int)
    clipped = np.clip(indices, 0, np.array(scan.array.shape) - 1)
    values = scan.array[clipped[..., 0], clipped[..., 1], clipped[..., 2]]
    return np.where((indices == clipped).all(-1), values, np.nan)
