"""Photographs of one specimen as a kind of input."""

from pathlib import Path

from keras_landmarks._tasks.inputs.images import ImageFiles
from keras_landmarks.io.images.read import IMAGE_SUFFIXES
from keras_landmarks.io.images.tiff_file import TIFF_SUFFIXES
from keras_landmarks.io.scans.tiff_stack import is_tiff_stack
from keras_landmarks.io.tps_folders import find_tps


class Photographs(ImageFiles):
    gives, suffixes = "photograph", IMAGE_SUFFIXES
    # Each gives the networks dozens of crops.
    sample_counts = (8, 4)

    def reads(self, source: Path) -> bool:
        is_stack = source.suffix.lower() in TIFF_SUFFIXES and is_tiff_stack(source)
        return super().reads(source) and source.is_file() and not is_stack

    def lies_in(self, path: Path) -> bool:
        """Only their TPS files tell them from the images of other tasks, or from slices."""
        return bool(find_tps(path))


PHOTOGRAPHS = Photographs()
