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
# It goes around white marks, so that they show on a light ground too.
SHADOW = (0, 0, 0, 90)
OUTWARDS = np.array([[-1], [1]])


def draw_poses(
    pixels: np.ndarray,
    detections: Arrays,
    skeleton: Skeleton,
    *,
    truth: np.ndarray | None = None,
    max_side: int = REPORT_SIDE,
) -> Image.Image:
    """Each keypoint has a colour of its own. `truth` (M, K, 2) is drawn as white rings."""
    picture, pen, scale, line = canvas(pixels, max_side)
    for point in [] if truth is None else truth[np.isfinite(truth[..., 0])] * scale:
        pen.circle(tuple(point - 0.5), 4 * line, outline=SHADOW, width=line)
        pen.circle(tuple(point - 0.5), 3 * line, outline="white", width=line)
    for row in reversed(range(int(detections["num_detections"]))):
        label, keypoints = int(detections["classes"][row]), detections["keypoints"][row]
        corners = np.sort(detections["boxes"][row].reshape(2, 2) * scale, axis=0)
        pen.rectangle((corners + line * OUTWARDS).ravel().tolist(), outline=SHADOW, width=line)
        pen.rectangle(corners.ravel().tolist(), outline=(255, 255, 255, 70), width=line)
        name = f"{skeleton.class_names[label]} " if skeleton.class_names[1:] else ""
        caption = f"{name}{detections['scores'][row]:.2f}"
        place = tuple(corners[0].clip(0) + line)
        pen.text(place, caption, "white", font_size=9 * line, stroke_width=1, stroke_fill="black")
        colours = {index: colour(index) for index in skeleton.class_keypoints[label]}
        draw_skeleton(pen, keypoints * [*scale, 1], skeleton.edges, colours, line)
    return picture


def canvas(
    pixels: np.ndarray, side: int
) -> tuple[Image.Image, ImageDraw.ImageDraw, np.ndarray, int]:
    """The picture shrunk to at most `side`, its pen, its scale in x and y, and a line's width."""
    picture = Image.fromarray(pixels)
    picture.thumbnail((side, side))
    scale = np.divide(picture.size, pixels.shape[1::-1])
    return picture, ImageDraw.Draw(picture, "RGBA"), scale, max(round(max(picture.size) / 640), 1)


def draw_skeleton(
    pen: ImageDraw.ImageDraw,
    keypoints: np.ndarray,
    edges: list[list[int]],
    colours: dict[int, tuple[int, ...]],
    line: int,
) -> None:
    """Draws the confident ones of the keypoints (K, 3) that have a colour."""
    # Pillow draws at pixel indices, half a pixel before our coordinates.
    shown = {x: tuple(keypoints[x, :2] - 0.5) for x in colours if keypoints[x, 2] >= MIN_CONFIDENCE}
    for start, end in edges:
        if start in shown and end in shown:
            pen.line([shown[start], shown[end]], colours[end], line)
    for index, point in shown.items():
        pen.circle(point, 2 * line, colours[index])


def draw_clutter(height: int, width: int, seed: int) -> np.ndarray:
    """Chains of discs and strokes on a plain ground, which a detector may take for its objects."""
    rng = np.random.default_rng(seed)
    picture = Image.new("RGB", (width, height), tuple(rng.integers(256, size=3)))
    pen = ImageDraw.Draw(picture)
    for _ in range(30):
        size = max(height, width) * 2 ** rng.uniform(-7, -5)
        place, step = rng.random(2) * (width, height), rng.normal(size=2) * size
        for _ in range(5):
            ink = tuple((rng.random(3) ** 2 * 256).astype(int))
            pen.line([tuple(place), tuple(place + rng.normal(size=2) * 2 * size)], ink)
            pen.circle(tuple(place), size * rng.uniform(0.6, 1), ink)
            place += step
    return np.asarray(picture)


def colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * HUE_STEP % 1, 0.8, 1))
