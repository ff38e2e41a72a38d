"""Endless batches for `ScanLandmarker`, streamed from prepared scans on disk."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._ops.augmentation import ScanAugmentation
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.scan_crops import Crops, coarse_crops, fine_crops, with_thicker_slices
from keras_landmarks._ops.scans import Volume
from keras_landmarks.data._disk_cache import DiskCache, Stored

# Crops cut from a scan each time it is read, and how many such reads are shuffled together.
COARSE_CROPS_A_READ = 4
FINE_CROPS_A_READ = 64
READS_MIXED = 12


class PreparedScans:
    """Volumes at one network's spacing, with their points. The voxels stay on disk."""

    def __init__(self) -> None:
        self._cache = DiskCache()
        self._scans: list[tuple[Stored, np.ndarray, np.ndarray]] = []

    def __len__(self) -> int:
        return len(self._scans)

    def add(self, volume: Volume, points_mm: np.ndarray) -> None:
        values = tf.cast(tf.clip_by_value(volume.values, -1e4, 1e4), tf.float16).numpy()
        geometry = np.array(volume.affine, np.float32), np.array(points_mm, np.float32)
        self._scans.append((self._cache.store(values), *geometry))

    def load(self, index: tf.Tensor) -> tuple[Volume, tf.Tensor]:
        def read(index: np.int64) -> list[np.ndarray]:
            stored, affine, points_mm = self._scans[index]
            return [stored().copy(), affine, points_mm]

        types = [tf.float16, tf.float32, tf.float32]
        shapes = [[None] * 3, [4, 4], self._scans[0][2].shape]
        parts = tf.numpy_function(read, [index], types, stateful=False)
        values, affine, points_mm = map(tf.ensure_shape, parts, shapes)
        return Volume(tf.cast(values, tf.float32), affine), points_mm


def scan_dataset(
    coarse_scans: PreparedScans,
    fine_scans: PreparedScans,
    anatomy: Anatomy,
    augmentation: ScanAugmentation,
    *,
    coarse_batch_size: int,
    fine_batch_size: int,
    seed: int,
    first_batch: int = 0,
) -> tf.data.Dataset:
    """Memory does not grow with the number of scans. Batches before `first_batch` are not made."""

    def coarse(volume: Volume, points_mm: tf.Tensor, draws: Draws) -> Crops:
        return coarse_crops(volume, points_mm, COARSE_CROPS_A_READ, anatomy, augmentation, draws)

    def fine(volume: Volume, points_mm: tf.Tensor, draws: Draws) -> Crops:
        volume = with_thicker_slices(volume, anatomy, augmentation, draws)
        return fine_crops(volume, points_mm, FINE_CROPS_A_READ, anatomy, augmentation, draws)

    def stream(
        scans: PreparedScans, cut: Callable, crops_a_read: int, batch_size: int
    ) -> tf.data.Dataset:
        def read(index: tf.Tensor, draw: tf.Tensor) -> Crops:
            return cut(*scans.load(index), Draws(draw))

        order = tf.data.Dataset.range(len(scans)).shuffle(len(scans), seed=seed).repeat()
        reads = tf.data.Dataset.zip(order, tf.data.Dataset.random(seed + crops_a_read))
        crops = _mixed(reads, read, crops_a_read, seed, first_batch * batch_size)
        return crops.batch(batch_size, drop_remainder=True)

    def as_batch(coarse_batch: Crops, fine_batch: Crops) -> tuple[Crops, Crops]:
        inputs = coarse_batch | fine_batch
        labels = {key: inputs.pop(key) for key in ("coarse_points", "fine_points")}
        return inputs, labels

    both = tf.data.Dataset.zip(
        stream(coarse_scans, coarse, COARSE_CROPS_A_READ, coarse_batch_size),
        stream(fine_scans, fine, FINE_CROPS_A_READ, fine_batch_size),
    )
    return both.map(as_batch).prefetch(8)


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
