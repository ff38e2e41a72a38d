"""Predicts the class of each pixel of an image file, and writes the results."""

from pathlib import Path

import numpy as np
from PIL import Image

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.findings import Gallery, Picture, Row, Section, Table
from keras_landmarks._tasks.inputs.image_units import read_for
from keras_landmarks._tasks.pixels.folders import result_names
from keras_landmarks._tasks.pixels.metadata import PixelPredictor
from keras_landmarks._tasks.pixels.pictures import overlay, thumbnail, write_labels
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks._tasks.pixels.tiles import classify_image, require_pixel_model
from keras_landmarks.io.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_VALUES


def label_file(
    predictor: PixelPredictor, path: Path, data: PixelData
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pixels (H, W, C) and their classes (H, W), at full size whatever `--scale` is."""
    pixels, seen = read_scaled(predictor, path, data)
    labels = classify_image(predictor, seen, path, score_threshold=data.score_threshold)
    return pixels, at_full_size(labels, pixels)


def read_scaled(
    predictor: PixelPredictor, path: Path, data: PixelData
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pixels in the model's units, and the same at `--scale`."""
    pixels = read_for(predictor, path, input_range=data.input_range, channels=data.channels)
    return pixels, pixels if data.scale in (None, 1) else _resized(pixels, data.scale, path)


def at_full_size(labels: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    if labels.shape == pixels.shape[:2]:
        return labels
    return np.array(Image.fromarray(labels).resize(pixels.shape[1::-1], Image.Resampling.NEAREST))


def _resized(pixels: np.ndarray, scale: float, path: Path) -> np.ndarray:
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    channels = pixels.shape[-1]
    if height * width > MAX_IMAGE_PIXELS or height * width * channels > MAX_IMAGE_VALUES:
        raise InputError(
            f"At --scale {scale:g}, {path} would be {width} x {height}, which is over the limit "
            f"of {MAX_IMAGE_PIXELS:,} pixels or {MAX_IMAGE_VALUES:,} values. Cut it into parts."
        )
    dtype = np.uint8 if pixels.dtype == np.uint8 else np.float32
    resized = np.empty((height, width, channels), dtype)
    for index in range(channels):
        plane = Image.fromarray(pixels[..., index].astype(dtype))
        resized[..., index] = np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR))
    return resized


def predict_image(
    predictor: PixelPredictor, source: Path, folder: Path, data: PixelData
) -> list[Section]:
    require_pixel_model(predictor)
    pixels, labels = label_file(predictor, source, data)
    labels_name, overlay_name = result_names(source.stem)
    write_labels(folder / labels_name, labels, predictor.metadata.get("class_values"))
    picture = overlay(pixels, labels)
    picture.save(folder / overlay_name, compress_level=1)
    height, width = labels.shape
    row: Row = [source.name, width, height, 100 * np.count_nonzero(labels) / labels.size]
    table = Table(
        "Images", ["image", "width", "height", "foreground (%)"], [row], bars="foreground (%)"
    )
    return [table, Gallery("Overlays", [Picture(source.name, thumbnail(picture))])]
