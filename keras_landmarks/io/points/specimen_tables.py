"""Writes the points of many specimens to one file for statistics: CSV, or TPS for geomorph."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._files import write_text
from keras_landmarks.io.points.csv_text import as_text_cell, csv_text


def write_wide_csv(
    path: Path, specimens: Sequence[str], names: Sequence[str], points_mm: np.ndarray
) -> None:
    """Writes a row for each specimen, with three columns per landmark, empty if it is missing."""
    header = ["specimen", *(f"{name}_{axis}" for name in names for axis in "xyz")]
    rows = [
        [specimen, *(_number(value, "") for value in points.flat)]
        for specimen, points in zip(specimens, points_mm, strict=True)
    ]
    write_text(path, csv_text([header, *rows]), replace=False)


def write_tps(path: Path, specimens: Sequence[str], points_mm: np.ndarray) -> None:
    lines = []
    for specimen, points in zip(specimens, points_mm, strict=True):
        lines.append(f"LM3={len(points)}")
        lines += [" ".join(_number(value, "NA") for value in point) for point in points]
        # geomorph takes the first line with "SCALE" anywhere in it for the scale, and any line
        # with "LM=" or the like for a keyword.
        lines += ["SCALE=1", as_text_cell("ID=" + re.sub(r"[=\r\n]", "_", specimen))]
    write_text(path, "\n".join(lines) + "\n", replace=False)


def _number(value: float, missing: str) -> str:
    return missing if np.isnan(value) else np.format_float_positional(value, 6, trim="0")
