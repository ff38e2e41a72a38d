"""Endless batches for the two-stage models, streamed from prepared specimens on disk."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keras_landmarks._ops import photograph_crops, scan_crops
from keras_landmarks._ops.augmentation import SearchAugmentation
from keras_landmarks._ops.crop_votes import Crops
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.photographs import Photograph
from keras_landmarks._ops.scans import Volume
from keras_landmarks.data._disk_cache import DiskCache, Stored
from keras_landmarks.data._prefetching import prefetched

COARSE, FINE = 0, 1
# The crops of this many reads are shuffled together.
READS_MIXED = 12


class Prepared(ABC):
    """Each specimen at the coarse and at the fine network's spacing. The values stay on disk."""

    #: How many crops each stage cuts from a specimen when it reads it.
    crops_a_read: tuple[int, int]

    def __init__(self, anatomy: Any) -> None:
        self.anatomy = anatomy
        self._cache = DiskCache()
        self._stages: tuple[list[tuple[Stored, np.ndarray, np.ndarray]], ...] = ([], [])

    def _store(self, stage: int, values: np.ndarray, *geometry: Any) -> None:
        placement, points = (np.array(part, np.float32) for part in geometry)
        self._stages[stage].append((self._cache.store(values), placement, points))

    def _load(self, stage: int, index: tf.Tensor) -> list[tf.Tensor]:
        def read(index: np.int64 | int) -> list[np.ndarray]:
            stored, placement, points = self._stages[stage][index]
            return [stored().copy(), placement, points]

        first = read(0)
        parts = tf.numpy_function(read, [index], [x.dtype for x in first], stateful=False)
        shapes = [[None] * self.anatomy.rank + [*first[0].shape[self.anatomy.rank :]]]
        parts = map(tf.ensure_shape, parts, [*shapes, first[1].shape, first[2].shape])
        return [tf.cast(part, tf.float32) for part in parts]

    @abstractmethod
    def _cut(
        self, stage: int, varied: SearchAugmentation, index: tf.Tensor, seed: tf.Tensor
    ) -> Crops: ...

    def dataset(
        self,
        augmentation: SearchAugmentation,
        *,
        batch_sizes: Sequence[int],
        seed: int,
        first_batch: int = 0,
    ) -> tf.data.Dataset:
        """Memory does not grow with the specimens. Batches before `first_batch` are not made."""

        def stream(stage: int) -> tf.data.Dataset:
            count, each, size = (
                len(self._stages[stage]),
                self.crops_a_read[stage],
                batch_sizes[stage],
            )
            order = tf.data.Dataset.range(count).shuffle(count, seed=seed).repeat()
            reads = tf.data.Dataset.zip(order, tf.data.Dataset.random(seed + each))
            cut = partial(self._cut, stage, augmentation)
            return _mixed(reads, cut, each, seed, first_batch * size).batch(
                size, drop_remainder=True
            )

        def as_batch(coarse_batch: Crops, fine_batch: Crops) -> tuple[Crops, Crops]:
            inputs = coarse_batch | fine_batch
            labels = {key: inputs.pop(key) for key in ("coarse_points", "fine_points")}
            return inputs, labels

        return prefetched(tf.data.Dataset.zip(stream(COARSE), stream(FINE)).map(as_batch), 8)


class PreparedScans(Prepared):
    crops_a_read = (4, 64)

    def add(self, volumes: Sequence[Volume], points_mm: np.ndarray) -> None:
        for stage, volume in enumerate(volumes):
            values = tf.cast(tf.clip_by_value(volume.values, -1e4, 1e4), tf.float16).numpy()
            self._store(stage, values, volume.affine, points_mm)

    def _cut(
        self, stage: int, varied: SearchAugmentation, index: tf.Tensor, seed: tf.Tensor
    ) -> Crops:
        values, affine, points_mm = self._load(stage, index)
        volume, draws = Volume(values, affine), Draws(seed)
        if stage == FINE:
            volume = scan_crops.with_thicker_slices(volume, self.anatomy, varied, draws)
        cut = scan_crops.fine_crops if stage == FINE else scan_crops.coarse_crops
        return cut(volume, points_mm, self.crops_a_read[stage], self.anatomy, varied, draws)


class PreparedPhotographs(Prepared):
    crops_a_read = (6, 32)

    def add(self, pixels: np.ndarray, points: np.ndarray) -> None:
        labels = tf.constant(points, tf.float32)
        copies = photograph_crops.working_photographs(tf.constant(pixels), labels, self.anatomy)
        for stage, copy in enumerate(copies):
            self._store(stage, copy.values.numpy().round().astype(np.uint8), copy.block, points)

    def _cut(
        self, stage: int, varied: SearchAugmentation, index: tf.Tensor, seed: tf.Tensor
    ) -> Crops:
        values, block, points = self._load(stage, index)
        cut = photograph_crops.fine_crops if stage == FINE else photograph_crops.coarse_crops
        count = self.crops_a_read[stage]
        return cut(Photograph(values, block), points, count, self.anatomy, varied, Draws(seed))


def _mixed(
    reads: tf.data.Dataset, cut: Callable, crops_a_read: int, seed: int, used: int
) -> tf.data.Dataset:
    """The shuffled crops of `reads`, from number `used` on.

    The order of a shuffle does not depend on its elements. So a resumed run replays the shuffle,
    with cheap placeholders for the reads whose crops have all been used.
    """
    held = crops_a_read * READS_MIXED
    if not used:
        return reads.map(cut).unbatch().shuffle(held, seed=seed)
    waiting = tf.data.Dataset.range(used + held).shuffle(held, seed=seed).skip(used)
    spent = int(waiting.batch(held).get_single_element().numpy().min()) // crops_a_read
    crops = reads.skip(spent).map(cut).unbatch()
    specs = crops.element_spec
    blank = {key: tf.zeros([], spec.dtype) for key, spec in specs.items()}
    blanks = tf.data.Dataset.from_tensors(blank).repeat(spent * crops_a_read)
    rest = blanks.concatenate(crops).shuffle(held, seed=seed).skip(used)
    return rest.map(lambda crop: {k: tf.ensure_shape(crop[k], specs[k].shape) for k in specs})
