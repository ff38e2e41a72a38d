"""Finds the objects of an image of any size, in tiles, so that memory stays bounded.

The cores of the tiles divide the image. A tile is a core with a margin, and gives, whole, the
objects that reach into its core, unless an earlier tile gave them. So each is counted once.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.pixels.metadata import PixelPredictor
from keras_landmarks._tasks.pixels.tiles import ASSUMED_PATCH, run_block

CORE = 896
# Tiles start at multiples of this, so that the grid of every level of a network is the image's.
ALIGNMENT = 64
# The margin leaves at least this much for objects, beyond what the network needs to see.
ROOM = 64
# A margin that is too narrow for an object is widened, up to this.
WIDEST_MARGIN = 768
SMALLEST_CORE = ALIGNMENT


@dataclass(frozen=True)
class Instances:
    #: (H, W) int32, numbered from 1 in the order of their first pixels.
    labels: np.ndarray
    scores: np.ndarray
    #: Whether the model's `max_instances` dropped objects, or an object did not fit into a tile.
    was_capped: bool = False
    was_cut: bool = False

    def only(self, is_kept: np.ndarray) -> "Instances":
        """Drops the other objects. It changes these labels, because a copy may not fit."""
        numbers = np.r_[0, np.cumsum(is_kept) * is_kept].astype(np.int32)
        labels = _renumbered(self.labels, numbers)
        return Instances(labels, self.scores[is_kept], self.was_capped, self.was_cut)


def segment_image(
    predictor: PixelPredictor, pixels: np.ndarray, path: Path, core: int = CORE
) -> Instances:
    mosaic = _Mosaic(predictor, pixels, path)
    for box in itertools.product(*(mosaic.cores(axis, core) for axis in (0, 1))):
        mosaic.add(box, mosaic.margin)
    return mosaic.instances()


class _Mosaic:
    def __init__(self, predictor: PixelPredictor, pixels: np.ndarray, path: Path) -> None:
        self.predictor, self.pixels, self.path = predictor, pixels, path
        ((shape, _),) = predictor.inputs.values()
        self.size, self.fixed = pixels.shape[:2], shape[1:3]
        self.context = predictor.metadata.get("context", ASSUMED_PATCH // 2)
        self.margin = _aligned(self.context + ROOM)
        self.is_free = not any(self.fixed)
        self.labels = np.zeros(self.size, np.int32)
        self.scores: list[np.ndarray] = []
        self.firsts: list[np.ndarray] = []
        self.count = 0
        self.was_capped = self.was_cut = False

    def cores(self, axis: int, core: int) -> list[range]:
        length, fixed = self.size[axis], self.fixed[axis]
        if length <= (fixed or core + 2 * self.margin):
            return [range(length)]
        if fixed:
            core = fixed - 2 * self._fixed_margin(fixed)
            core = core // ALIGNMENT * ALIGNMENT or core
        return [range(start, min(start + core, length)) for start in range(0, length, core)]

    def add(self, core: tuple[range, ...], margin: int) -> None:
        read = [self._read(axis, own, margin) for axis, own in enumerate(core)]
        found = self._run(*read)
        is_capped = found["num_instances"] == len(found["scores"])
        if is_capped and self.is_free and max(map(len, core)) > SMALLEST_CORE:
            for part in itertools.product(*map(_halves, core)):
                self.add(part, margin)
            return

        origin = np.array([own.start for own in read])
        numbers, firsts, low, high = _extents(found["labels"])
        first_places = np.column_stack(np.divmod(firsts, found["labels"].shape[1])) + origin
        low, high = low + origin, high + origin
        start, stop = np.array([(own.start, own.stop) for own in core]).T
        # Near a side at which the image goes on, the network has seen too little.
        sure_from = np.where(origin > 0, origin + self.context, 0)
        ends = np.array([own.stop for own in read])
        sure_to = np.where(ends < self.size, ends - self.context, ends)
        meets_core = ((high >= start) & (low < stop)).all(1)
        is_unsure = meets_core & ((low < sure_from) | (high >= sure_to)).any(1)
        if is_unsure.any() and self.is_free and margin < WIDEST_MARGIN:
            overhang = np.maximum(start - low, high - stop)[is_unsure].max()
            self.add(core, min(_aligned(int(overhang) + self.context + ROOM), WIDEST_MARGIN))
            return
        is_cut = ((low == origin) & (origin > 0)) | ((high == ends - 1) & (ends < self.size))
        self.was_cut |= bool(is_cut[meets_core].any())
        self.was_capped |= bool(is_capped)

        target = self.labels[tuple(map(slice, origin, origin + found["labels"].shape))]
        areas, taken = (
            np.bincount(labels, minlength=len(found["scores"]) + 1)[numbers]
            for labels in (found["labels"].ravel(), found["labels"][target > 0])
        )
        is_new = meets_core & (2 * taken < areas)
        self._write(found, numbers[is_new], target)
        self.firsts.append(first_places[is_new] @ [self.size[1], 1])

    def instances(self) -> Instances:
        order = np.argsort(np.concatenate(self.firsts), kind="stable")
        numbers = np.r_[0, np.argsort(order) + 1].astype(np.int32)
        labels, scores = _renumbered(self.labels, numbers), np.concatenate(self.scores)[order]
        return Instances(labels, scores, self.was_capped, self.was_cut)

    def _fixed_margin(self, fixed: int) -> int:
        quarter = fixed // 4
        return min(self.margin, quarter // ALIGNMENT * ALIGNMENT or quarter)

    def _read(self, axis: int, core: range, margin: int) -> range:
        length, fixed = self.size[axis], self.fixed[axis]
        if fixed:
            start = max(core.start - self._fixed_margin(fixed), 0)
            return range(start, start + fixed)
        return range(max(core.start - margin, 0), min(core.stop + margin, length))

    def _run(self, rows: range, columns: range) -> Arrays:
        outputs = run_block(self.predictor, self.pixels, rows, columns)
        found = {name: values[0] for name, values in outputs.items()}
        if not np.isfinite(found.get("probabilities", 0)).all():
            raise InputError(f"The model gives NaN or infinity for {self.path}.")
        if found["labels"].shape != (len(rows), len(columns)):
            raise InputError("The model does not give a label for each pixel.")
        inside = found["labels"][: self.size[0] - rows.start, : self.size[1] - columns.start]
        return found | {"labels": inside}

    def _write(self, found: Arrays, own: np.ndarray, target: np.ndarray) -> None:
        numbers = np.zeros(len(found["scores"]) + 1, np.int32)
        numbers[own] = self.count + 1 + np.arange(len(own))
        np.copyto(target, numbers[found["labels"]], where=target == 0)
        self.scores.append(found["scores"][own - 1])
        self.count += len(own)


def _extents(labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each object's number, its first flat index, and the (N, 2) corners of its box."""
    places = np.flatnonzero(labels)
    owners = labels.ravel()[places]
    order = np.argsort(owners, kind="stable")
    places, owners = places[order], owners[order]
    starts = np.flatnonzero(np.diff(owners, prepend=0))
    cells = np.column_stack(np.divmod(places, labels.shape[1]))
    low, high = (reduce.reduceat(cells, starts) for reduce in (np.minimum, np.maximum))
    return owners[starts], places[starts], low, high


def _renumbered(labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """In place, and a few rows at a time, because indexing converts its indices to 64 bits."""
    for rows in np.array_split(labels, 16):
        rows[...] = numbers[rows]
    return labels


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _halves(core: range) -> list[range]:
    half = _aligned(len(core) // 2)
    return [part for part in (core[:half], core[half:]) if part]
