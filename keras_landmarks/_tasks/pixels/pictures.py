"""Label images and overlays."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image

from keras_landmarks._tasks.pixels.masks.coding import MAX_CLASSES, UNLABELLED
from keras_landmarks.io.images.brightness import measured_range
from keras_landmarks.io.images.read import as_rgb

# Steps of the golden ratio keep the hues of any first few classes far apart.
_HUES = 0.14 + 0.618 * np.arange(MAX_CLASSES - 1)
PALETTE = np.array(
    [(0, 0, 0), *(colorsys.hsv_to_rgb(hue % 1, 0.9, 255) for hue in _HUES)], np.uint8
)
MISSED, EXTRA = (60, 140, 255), (255, 60, 60)
THUMBNAIL = 384
STRIP = 64


def write_labels(path: Path, labels: np.ndarray, values: list[int] | None) -> None:
    """Writes a palette PNG of the masks' own values if they fit a byte, else of class indices."""
    fit = values is not None and min(values) >= 0 and max(values) <= 255
    codes = np.array(values) if fit else np.arange(MAX_CLASSES)
    palette = np.zeros_like(PALETTE)
    palette[codes] = PALETTE[: len(codes)]
    image = Image.fromarray(codes.astype(np.uint8)[labels])
    image.putpalette(palette.tobytes())
    image.save(path)


def overlay(
    pixels: np.ndarray, labels: np.ndarray, palette: np.ndarray = PALETTE, fill: float = 0.2
) -> Image.Image:
    """Draws the image with its contrast stretched, and each region tinted and outlined."""
    height, width = labels.shape
    step = max(max(height, width) // 1024, 1)
    # Stains differ widely in brightness, so each is shown in its own range.
    parts = np.dsplit(pixels[::step, ::step], 1 if pixels.shape[-1] == 3 else pixels.shape[-1])
    low, high = np.array([measured_range(part) for part in parts], np.float32).T
    gain = 255 / np.where(high > low, high - low, np.float32(1))
    picture = Image.new("RGB", (width, height))
    for top in range(0, height, STRIP):  # In strips, so that no float copy of the image exists.
        strip = pixels[top : top + STRIP].astype(np.float32)
        shown = as_rgb(((strip - low) * gain).clip(0, 255))
        around = labels[np.arange(top - 1, top + len(strip) + 1).clip(0, height - 1)]
        around = np.pad(around, [(0, 0), (1, 1)], "edge")
        own = around[1:-1, 1:-1]
        neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
        edge = np.any([own != other for other in neighbours], axis=0)
        tint = (np.where(edge, np.float32(0.9), np.float32(fill)) * (own > 0))[..., None]
        blended = shown + tint * (palette[own] - shown)
        picture.paste(Image.fromarray(blended.astype(np.uint8)), (0, top))
    return picture


def outlines(
    pixels: np.ndarray, labels: np.ndarray, colours: np.ndarray | None = None
) -> Image.Image:
    """Draws each object's outline, by default in a colour of its own."""
    if colours is None:
        colours = np.resize(PALETTE[1:], (int(labels.max()) + 1, 3))
    return overlay(pixels, labels, colours, fill=0.08)


def mistakes(pixels: np.ndarray, found: np.ndarray, truth: np.ndarray) -> Image.Image:
    """Blue where an object was taken for background, red where another class was given."""
    wrong = (found != truth) & (truth != UNLABELLED)
    kinds = wrong * np.where(found == 0, np.uint8(1), np.uint8(2))
    return overlay(pixels, kinds, np.array([(0, 0, 0), MISSED, EXTRA], np.uint8))


def thumbnail(picture: Image.Image) -> np.ndarray:
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    return np.array(picture)
