"""Classifies every pixel of an image of any size, in tiles, so that memory stays bounded."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._input_range import INPUT_RANGE
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.pixels.masks.coding import MAX_CLASSES
from keras_landmarks._tasks.pixels.metadata import PixelPredictor, finds_instances

TILE = 512
PROBE_MARGIN = 17
# The receptive field of a model that states none. 129 suits most small U-Nets, and keeps the
# tiles aligned with their pooling grid.
ASSUMED_PATCH = 129
# Quantised probabilities can lie a little outside 0 to 1.
SLACK = 0.02


@dataclass(frozen=True)
class Span:
    """One tile along one axis."""

    #: The pixels that the model is given. Beyond the image they are zeros.
    read: range
    #: How many pixels the model outputs, which of them are kept, and where they go in the image.
    answers: int
    kept: slice
    written: slice


def require_pixel_model(predictor: PixelPredictor) -> None:
    shapes = [shape for shape, _ in predictor.inputs.values()]
    if len(shapes) > 1 or len(shapes[0]) != 4:
        raise InputError(
            f"The pixels task needs a model of one 2D image, (batch, height, width, channels). "
            f"This one takes {shapes}: call it from Python."
        )


def probe(predictor: PixelPredictor) -> Arrays:
    """Generates noise in the model's value range, a little larger than its patch."""
    rng = np.random.default_rng(0)
    metadata = predictor.metadata
    low, high = metadata.get("intensity_range") or metadata.get(INPUT_RANGE) or (0, 1)
    arrays = {}
    for name, (shape, dtype) in predictor.inputs.items():
        patch = metadata.get("patch_size", [47] * (len(shape) - 2))
        free = [1, *(size + PROBE_MARGIN for size in patch), 1][: len(shape)]
        sizes = [fixed or size for fixed, size in zip(shape, free, strict=True)]
        top = max(high, 255) if dtype.kind in "iu" else high
        levels = rng.random(sizes)
        if finds_instances(predictor):
            levels = 0.04 + 0.04 * levels + 0.5 * _balls(sizes)
        arrays[name] = (low + (top - low) * levels).astype(dtype)
    return arrays


def _balls(shape: list[int]) -> np.ndarray:
    """Discs or balls on a grid, each 1 inside. An instance model finds nothing in noise."""
    places = np.indices((1, *shape[1:-1], 1), sparse=True)[1:-1]
    return np.less(sum((along % 19 - 9) ** 2 for along in places), 7**2)


def classify_image(
    predictor: PixelPredictor,
    pixels: np.ndarray,
    path: Path,
    tile: int = TILE,
    score_threshold: float | None = None,
) -> np.ndarray:
    """Returns (H, W) uint8. Tiles overlap by the receptive field, so there are no seams."""
    ((shape, _),) = predictor.inputs.values()
    size: Sequence[int | None] = predictor.metadata.get("patch_size") or [None, None]
    valid = predictor.metadata.get("padding") == "valid"
    axes = [
        _tiles(length, fixed, patch, valid, tile)
        for length, fixed, patch in zip(pixels.shape[:2], shape[1:3], size, strict=True)
    ]
    labels = np.empty(pixels.shape[:2], np.uint8)
    for rows, columns in itertools.product(*axes):
        scores = run_block(predictor, pixels, rows.read, columns.read)["probabilities"]
        _check_scores(scores, (rows.answers, columns.answers), path)
        scores = scores[0, rows.kept, columns.kept]
        labels[rows.written, columns.written] = _classes(scores, score_threshold, path)
    return labels


def run_block(predictor: PixelPredictor, pixels: np.ndarray, rows: range, columns: range) -> Arrays:
    """The model's outputs for a part of the image, which is zero beyond its sides."""
    ((name, (shape, _)),) = predictor.inputs.items()
    block = _cut(pixels, rows, columns)
    batch_shape = (shape[0] or 1, *block.shape[:2], shape[-1] or block.shape[-1])
    return predictor({name: np.broadcast_to(block, batch_shape)})


def _classes(scores: np.ndarray, threshold: float | None, path: Path) -> np.ndarray:
    """Maps (H, W, classes) scores to (H, W) classes. A single channel is the foreground's."""
    if scores.shape[-1] > 1 and threshold is None:
        return scores.argmax(-1)
    if scores.min() < -SLACK or scores.max() > 1 + SLACK:
        raise InputError(
            f"The model gives values from {scores.min():.3g} to {scores.max():.3g} for {path}, "
            "which are no probabilities, so no threshold applies. End it with a sigmoid or softmax."
        )
    objects = scores[..., 1:] if scores.shape[-1] > 1 else scores
    return (objects.argmax(-1) + 1) * (objects.max(-1) > (0.5 if threshold is None else threshold))


def _tiles(length: int, fixed: int | None, patch: int | None, valid: bool, tile: int) -> list[Span]:
    """Divides one axis into tiles. `fixed` is the model's input size there, if that is static."""
    patch = patch or (ASSUMED_PATCH if fixed is None else min(ASSUMED_PATCH, fixed // 4 * 2 + 1))
    before, after = (patch - 1) // 2, patch // 2
    if not valid and length <= (fixed or tile + patch):
        return [Span(range(fixed or length), fixed or length, slice(length), slice(length))]
    step = tile if fixed is None else fixed - before - after
    if step < 1:
        raise InputError(
            f"The model takes {fixed} pixels a side, less than its patch of {patch}, so it cannot "
            "work in tiles. Export it with a larger --input-shape, or with none."
        )
    spans = []
    for start in range(0, length, step):
        stop = min(start + step, length)
        first, last = start - before, stop + after
        if not valid:  # The model pads by itself.
            first, last = max(first, 0), min(last, length)
        read = range(first, last if fixed is None else first + fixed)
        skipped = 0 if valid else start - first
        answers = len(read) - (before + after if valid else 0)
        kept = slice(skipped, skipped + stop - start)
        spans.append(Span(read, answers, kept, slice(start, stop)))
    return spans


def _cut(pixels: np.ndarray, rows: range, columns: range) -> np.ndarray:
    inside = pixels[max(rows.start, 0) : rows.stop, max(columns.start, 0) : columns.stop]
    margins = [
        (max(-read.start, 0), max(read.stop - length, 0))
        for read, length in zip((rows, columns), pixels.shape, strict=False)
    ]
    return np.pad(inside, [*margins, (0, 0)])


def _check_scores(scores: np.ndarray, expected: tuple[int, int], path: Path) -> None:
    if scores.ndim != 4 or scores.shape[1:3] != expected:
        raise InputError(
            "The model does not give an answer for each pixel. "
            "Run `keras-landmarks densify` on a patch classifier first."
        )
    if scores.shape[-1] > MAX_CLASSES:
        raise InputError(f"The model has {scores.shape[-1]} classes. The limit is {MAX_CLASSES}.")
    if not np.isfinite(scores).all():
        raise InputError(f"The model gives NaN or infinity for {path}.")
