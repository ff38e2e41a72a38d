"""Reads a folder of numbered slice images as a scan.

As in Slicer, the stack starts at the origin, and its columns, rows and slices run along L, P and S.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.read import find_images, image_size, read_raster
from keras_landmarks.io.images.tiff_file import TIFF_SUFFIXES
from keras_landmarks.io.problems import warn
from keras_landmarks.io.scans.placement import Spacing
from keras_landmarks.io.scans.tiff_stack import (
    FEWEST_SLICES,
    grey,
    opened_tiff,
    stack_affine,
    value_scaling,
)
from keras_landmarks.io.scans.voxel_stream import rescaled
from keras_landmarks.io.spatial_types import STACK, StoredScan

_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)")


def numbered_runs(folder: Path) -> list[list[tuple[int, Path]]]:
    """Groups the images whose names differ only in their last number, and sorts each group."""
    runs = defaultdict(list)
    for path in find_images(folder):
        if match := _LAST_NUMBER.fullmatch(path.name.lower()):
            runs[match[1], match[3]].append((int(match[2]), path))
    return [sorted(run) for run in runs.values() if len(run) >= FEWEST_SLICES]


def open_slice_folder(folder: Path, spacing: Spacing) -> StoredScan:
    run, *others = numbered_runs(folder)
    if others:
        raise InputError(
            f"{folder} holds more than one stack, such as {run[0][1].name} and "
            f"{others[0][0][1].name}. Give each its own folder."
        )
    step = min(later - earlier for (earlier, _), (later, _) in itertools.pairwise(run))
    for (earlier, first), (later, second) in itertools.pairwise(run):
        if later - earlier != step or not step:
            raise InputError(
                f"{folder}: a slice is missing or repeated between {first.name} and {second.name}."
            )
    paths = [path for _, path in run]
    if left_out := sorted(set(find_images(folder)) - set(paths)):
        names = ", ".join(path.name for path in left_out[:5])
        warn(f"{folder}: left out {names}, not named like the slices.")
    size = image_size(paths[0])
    if paths[0].suffix.lower() in TIFF_SUFFIXES:
        with opened_tiff(paths[0]) as tiff:
            affine, from_imagej = stack_affine(folder, tiff, spacing), tiff.is_imagej
            scaling = value_scaling(folder, tiff)
    else:
        affine, from_imagej, scaling = stack_affine(folder, None, spacing), False, (1.0, 0.0)

    def slices() -> Iterator[np.ndarray]:
        for path in paths:
            pixels = read_raster(path, palette_indices=from_imagej).channels
            if pixels.shape[:2] != size:
                raise InputError(f"{path} is {pixels.shape[:2]} pixels, the first slice {size}.")
            yield grey(path, pixels)

    return StoredScan((*size[::-1], len(paths)), affine, rescaled(slices, *scaling), STACK)
