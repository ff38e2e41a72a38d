"""Finds the black and white levels of an image with more than 8 bits, ignoring artefacts.

Hot pixels and lines are narrow, so taking the minimum of each 2 x 2 window removes them. Padding
and saturated areas can be any size but have one value each, so they are removed by listing the
distinct levels and skipping the brightest few. A small bright object has many levels, so it still
counts. `_export/encoded_images.py` implements the same rule as a graph.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

CAMERA_BITS = (8, 10, 12, 14, 16)
#: Programs widen 8 bits to 16 by one of these factors. This share of levels must be multiples.
WIDENINGS, WIDENED_SHARE = (256, 257), 0.7
#: How many of the brightest levels are examined. The top 1 / DOUBTED of them may be artefacts.
LEVELS, DOUBTED = 32, 4
SATURATED = 2**16 - 1

# Fractional values below this are normalised values that overshoot 1, not camera counts.
_MOST_NORMALISED = 16
# Values count as centred on 0 if more than this share of their range is negative.
_NEGATIVE_SHARE = 0.1
# A level that is more than this many average steps above the next one is an artefact.
_WIDEST_STEP = 4
_STRIP_VALUES = 1 << 22


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    return _rescaled(pixels, black_and_white(pixels), (0, 255), np.uint8)


def to_input_range(pixels: np.ndarray, input_range: Sequence[float]) -> np.ndarray:
    """Scales an (H, W, C) image to float32, with black and white at the ends of `input_range`.

    A range above 255 is in camera units, so an image of more than 8 bits keeps its values.
    Normalised floats that are centred on 0 also keep theirs, if `input_range` starts below 0.
    """
    low, high = input_range
    if pixels.dtype != np.uint8 and high > 255:
        return pixels.astype(np.float32)
    black, white = black_and_white(pixels)
    if low < 0 and pixels.dtype.kind == "f" and -_MOST_NORMALISED < black < 0:
        low, high = black, white
    return _rescaled(pixels, (black, white), (low, high), np.float32)


def black_and_white(pixels: np.ndarray) -> tuple[float, float]:
    """Returns the range that an image uses. Most cameras fill only some of a file's 16 bits."""
    if pixels.dtype == np.uint8:
        return 0.0, 255.0
    if pixels.dtype.kind != "u" and (pixels < 0).any():
        low, high = measured_range(pixels)
        if low < high and -low > _NEGATIVE_SHARE * (high - low):
            return low, high
    levels, doubted = _brightest_levels(pixels, 1)
    if pixels.dtype == np.uint16 and levels.any():
        for factor in WIDENINGS:
            if np.mean(levels[levels > 0] % factor == 0) > WIDENED_SHARE:
                return 0.0, 255.0 * factor
    if pixels.dtype.kind != "f":
        return 0.0, full_scale(max(float(levels[doubted]), 255))
    return 0.0, full_scale(float(levels[doubted]))


def full_scale(brightest: float) -> float:
    """Returns the value of white, in the units in which `brightest` was measured."""
    if brightest <= 1 or (brightest < _MOST_NORMALISED and brightest % 1):
        return max(brightest, 1.0)
    return next((2.0**bits - 1 for bits in CAMERA_BITS if brightest < 2**bits), brightest)


def measured_range(pixels: np.ndarray) -> tuple[float, float]:
    """Returns the darkest and brightest values of an (H, W, C) image, ignoring artefacts."""
    low, high = -_brightest_measured(pixels, -1), _brightest_measured(pixels, 1)
    # In pure noise, the highest window minimum can be below the lowest window maximum.
    return min(low, high), max(low, high)


def _brightest_measured(pixels: np.ndarray, sign: int) -> float:
    levels, index = _brightest_levels(pixels, sign)
    steps = -np.diff(levels)
    widest = _WIDEST_STEP * steps[index:].mean() if index < len(steps) else 0
    while index and steps[index - 1] <= widest:
        index -= 1
    return float(levels[index])


def _brightest_levels(pixels: np.ndarray, sign: int) -> tuple[np.ndarray, int]:
    """Returns the top distinct levels of `sign * pixels`, and how many may be artefacts."""
    peak = max(least.max(initial=-np.inf) for least, _ in _windows(pixels, sign))
    levels = np.empty(0, np.float32)
    for least, corners in _windows(pixels, sign):
        floor = levels[0] if len(levels) == LEVELS else -np.inf
        # Skip windows that touch the peak value, as blended edges of padding add false levels.
        fresh = least[(least > floor) & reduce(np.logical_and, [x != peak for x in corners])]
        levels = np.union1d(levels, fresh)[-LEVELS:]
    doubted = len(levels) // DOUBTED
    # In a drawing with a few flat tones, every tone counts, unless it is saturated.
    if doubted or (peak == SATURATED and len(levels) > 1):
        doubted += 1
    levels = np.append(levels, peak if np.isfinite(peak) else 0)
    return levels[::-1].astype(float), doubted


def _windows(pixels: np.ndarray, sign: int) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yields each 2 x 2 window's minimum and corners, in strips. NaN and inf count as darkest."""
    step = max(_STRIP_VALUES // pixels[0].size, 1)
    for top in range(0, max(len(pixels) - 1, 1), step):
        strip = pixels[top : top + step + 1].astype(np.float32)
        strip *= sign
        if pixels.dtype.kind == "f":
            strip[~np.isfinite(strip)] = -np.inf
        rows, columns = (
            [slice(-1), slice(1, None)] if length > 1 else [slice(1)] for length in strip.shape[:2]
        )
        corners = [strip[row, column] for row in rows for column in columns]
        yield reduce(np.minimum, corners), corners


def _rescaled(
    pixels: np.ndarray, used: tuple[float, float], wanted: tuple[float, float], dtype: type
) -> np.ndarray:
    """Works a row at a time, to avoid another full copy of a large image. NaN becomes black."""
    (black, white), (low, high) = used, wanted
    scale = np.float32((high - low) / (white - black))
    scaled: np.ndarray = np.empty(pixels.shape, dtype)
    for index, row in enumerate(pixels):
        levels = np.nan_to_num(row.astype(np.float32), nan=black).clip(black, white) - black
        levels = levels * scale + low
        scaled[index] = levels.round() if dtype is np.uint8 else levels
    return scaled
