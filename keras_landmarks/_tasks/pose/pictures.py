"""Draws skeletons on their image, and synthetic images for testing an export."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks.io import Skeleton

REPORT_SIDE = 960
# A keypoint below this confidence is probably hidden, and is not drawn.
MIN_CONFIDENCE = 0.5
HUE_STEP = 0.381966


def draw_poses(
    pixels: np.ndarray,
    detections: Arrays,
    skeleton: Skeleton,
    *,
    truth: np.ndarray | None = None,
    max_side: int = REPORT_SIDE,
) -> Image.Image:
    """Each keypoint has a colour of its own. `truth` (M, K, 2) is drawn as white rings."""
    picture = Image.fromarray(pixels)
    picture.thumbnail((max_side, max_side))
    scale = np.divide(picture.size, pixels.shape[1::-1])
    pen = ImageDraw.Draw(picture, "RGBA")
    line = max(round(max(picture.size) / 640), 1)
    for point in [] if truth is None else truth[np.isfinite(truth[..., 0])] * scale:
        pen.circle(tuple(point - 0.5), 3 * line, outline="white", width=line)
    for row in reversed(range(int(detections["num_detections"]))):
        label, keypoints = int(detections["classes"][row]), detections["keypoints"][row]
        corners = np.sort(detections["boxes"][row].reshape(2, 2) * scale, axis=0)
        pen.rectangle(corners.ravel().tolist(), outline=(255, 255, 255, 70), width=line)
        name = f"{skeleton.class_names[label]} " if skeleton.class_names[1:] else ""
        caption = f"{name}{detections['scores'][row]:.2f}"
        pen.text(tuple(corners[0].clip(0) + line), caption, "white", font_size=9 * line)
        # Pillow draws at pixel indices, half a pixel before our coordinates.
        shown = {
            index: tuple(keypoints[index, :2] * scale - 0.5)
            for index in skeleton.class_keypoints[label]
            if keypoints[index, 2] >= MIN_CONFIDENCE
        }
        for start, end in skeleton.edges:
            if start in shown and end in shown:
                pen.line([shown[start], shown[end]], _colour(end), line)
        for index, point in shown.items():
            pen.circle(point, 2 * line, _colour(index))
    return picture


def draw_clutter(height: int, width: int, seed: int) -> np.ndarray:
    """Chains of discs and strokes on a plain ground, which a detector may take for its objects."""
    rng = np.random.default_rng(seed)
    picture = Image.new("RGB", (width, height), tuple(rng.integers(256, size=3)))
    pen = ImageDraw.Draw(picture)
    for _ in range(30):
        size = max(height, width) * 2 ** rng.uniform(-7, -5)
        place, step = rng.random(2) * (width, height), rng.normal(size=2) * size
        for _ in range(5):
            colour = tuple((rng.random(3) ** 2 * 256).astype(int))
            pen.line([tuple(place), tuple(place + rng.normal(size=2) * 2 * size)], colour)
            pen.circle(tuple(place), size * rng.uniform(0.6, 1), colour)
            place += step
    return np.asarray(picture)


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * HUE_STEP % 1, 0.8, 1))
