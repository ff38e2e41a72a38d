"""Writes the points of many specimens to one file for statistics: CSV, or TPS for geomorph."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._files import write_text
from keras_landmarks.io.points.csv_text import csv_text
from keras_landmarks.io.points.tps import TpsRecord, plain_number, tps_text


def write_wide_csv(
    path: Path,
    specimens: Sequence[str],
    names: Sequence[str],
    points: np.ndarray,
    further: Mapping[str, np.ndarray],
) -> None:
    """Writes a row for each specimen: its coordinates, then `further` columns. NaN is empty."""
    axes = "xyz"[: points.shape[2]]
    header = ["specimen", *(f"{name}_{axis}" for name in names for axis in axes), *further]
    rows = [
        [
            specimen,
            *("" if np.isnan(x) else np.format_float_positional(x, 6, trim="0") for x in own.flat),
            *("" if np.isnan(value) else plain_number(value, 12) for value in more),
        ]
        for specimen, own, *more in zip(specimens, points, *further.values(), strict=True)
    ]
    write_text(path, csv_text([header, *rows]), replace=False)


def write_tps_table(path: Path, records: Sequence[TpsRecord]) -> None:
    """A missing point is NA, because geomorph would by default take tpsDig's -1 for a place."""
    write_text(path, tps_text(records, missing="NA"), replace=False)
