"""Finds the objects of an image file, and writes its label image, outlines and table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from keras_landmarks._files import write_text
from keras_landmarks._tasks.findings import Facts, Fault, Gallery, Picture, Row, Section, Table
from keras_landmarks._tasks.pixels.folders import instance_result_names
from keras_landmarks._tasks.pixels.instances.measuring import Measures, measure
from keras_landmarks._tasks.pixels.instances.tiles import Instances, segment_image
from keras_landmarks._tasks.pixels.metadata import PixelPredictor
from keras_landmarks._tasks.pixels.pictures import outlines, thumbnail
from keras_landmarks._tasks.pixels.predicting import at_full_size, read_scaled
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks._tasks.pixels.tiles import require_pixel_model
from keras_landmarks._tasks.task import Results
from keras_landmarks.io.images.read import read_raster
from keras_landmarks.io.points.csv_text import csv_text

COUNTS_FILE = "counts.csv"
COUNTS_HEADER = [
    "image",
    "width",
    "height",
    "objects",
    "touching_border",
    "mean_area",
    "total_area",
]


def segment_file(
    predictor: PixelPredictor, path: Path, data: PixelData
) -> tuple[np.ndarray, Instances]:
    """Returns the pixels (H, W, C) and their objects, at full size whatever `--scale` is."""
    pixels, seen = read_scaled(predictor, path, data)
    found = segment_image(predictor, seen, path)
    found = replace(found, labels=at_full_size(found.labels, pixels))
    # Shrinking the labels, or a neighbouring tile, may have left an object without a pixel.
    is_present = np.zeros(len(found.scores) + 1, bool)
    for rows in np.array_split(found.labels, 16):
        is_present[rows] = True
    is_kept = is_present[1:] & (found.scores > (data.score_threshold or 0))
    return pixels, found if is_kept.all() else found.only(is_kept)


def faults_of(found: Instances, source: Path) -> list[str]:
    faults = []
    if found.was_capped:
        faults.append(
            f"{source} has more objects than the model can list, so the smallest are missing. "
            "Use a model with a higher max_instances, or an export without --input-shape."
        )
    if found.was_cut:
        faults.append(
            f"{source} has an object that is too large for the model's tiles, so it may be counted "
            "in parts. Pass a --scale below 1, or use an export without --input-shape."
        )
    return faults


def predict_image(
    predictor: PixelPredictor, source: Path, folder: Path, data: PixelData
) -> list[Section | Facts | Fault]:
    require_pixel_model(predictor)
    pixels, found = segment_file(predictor, source, data)
    labels_file, overlay_file, table_file = (folder / x for x in instance_result_names(source.stem))
    count, (height, width) = len(found.scores), found.labels.shape
    # Replacing the labels frees their memory for the picture.
    found = replace(found, labels=found.labels.astype("uint16" if count < 2**16 else "uint32"))
    tifffile.imwrite(labels_file, found.labels, compression="zlib", photometric="minisblack")
    picture = outlines(pixels, found.labels)
    picture.save(overlay_file, compress_level=1)
    shown = Picture(f"{source.name}: {count} objects", thumbnail(picture))

    # The model may have seen fewer channels, and in other units.
    measures = measure(found.labels, count, read_raster(source, pages=True).channels)
    write_text(table_file, csv_text(_object_rows(measures, found.scores)))
    total = int(measures.areas.sum())
    counts: Row = [width, height, count, int(measures.touches_border.sum())]
    counts += [round(total / count, 2) if count else "", total]
    header = [name.replace("_", " ") for name in COUNTS_HEADER]
    return [
        Table("Images", header, [[source.name, *counts]], "Areas are in pixels.", bars="objects"),
        Gallery("Outlines", [shown]),
        Facts({"counts": counts}),
        *map(Fault, faults_of(found, source)),
    ]


def write_counts(results: Mapping[Path, Results], folder: Path) -> None:
    rows = sorted([source.name, *own.facts["counts"]] for source, own in results.items())
    write_text(folder / COUNTS_FILE, csv_text([COUNTS_HEADER, *rows]))


def _object_rows(measures: Measures, scores: np.ndarray) -> list[Row]:
    channels = measures.intensities.shape[1]
    means = [f"mean_intensity_{index + 1}" for index in range(channels)]
    header: Row = ["object", "x", "y", "area", *means, "touches_border", "score"]
    columns = [
        range(1, len(scores) + 1),
        *measures.centres.T.round(3).tolist(),
        measures.areas.tolist(),
        *([float(f"{mean:.7g}") for mean in own] for own in measures.intensities.T),
        measures.touches_border.astype(int).tolist(),
        scores.astype(float).round(3).tolist(),
    ]
    return [header, *map(list, zip(*columns, strict=True))]
