"""Random crops of labelled images, for a classifier that answers on a grid of patches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_landmarks.data._disk_cache import DiskCache, Stored

#: The label of a patch whose centre lies outside the image.
OUTSIDE = -1
# Patches on each side of a crop. Neighbours share their work, but teach less than strangers.
GRID = 11
# The share of crops that are placed on an object, so that rare classes are seen.
ON_OBJECT = 0.6
ANCHORS_PER_CLASS = 512


@dataclass(frozen=True)
class LabelledImage:
    #: (H, W, 1 or 3), in the model's units.
    pixels: Stored
    #: (H, W) class indices.
    labels: Stored


@dataclass(frozen=True)
class Jitter:
    """The largest factor of each change (1 is none), or how often it is made."""

    flip: bool
    zoom: float
    gain: float
    gamma: float
    colour: float
    grey: float


class PixelCrops:
    """Batch number n depends on the seed and n alone."""

    def __init__(
        self,
        examples: Sequence[LabelledImage],
        *,
        patch_size: int,
        stride: int,
        intensity_range: tuple[float, float],
        jitter: Jitter,
        seed: int,
    ) -> None:
        self.examples = examples
        self.intensity_range = intensity_range
        self.jitter = jitter
        self.seed = seed
        self.side = patch_size + (GRID - 1) * stride
        self.centres = slice(patch_size // 2, self.side - patch_size // 2, stride)
        rng = np.random.default_rng(seed)
        cache = DiskCache()
        self.anchors = [cache.store(_anchors(example.labels(), rng)) for example in examples]
        self.chances = _chances(examples, intensity_range)

    def dataset(self, batch_size: int, dtype: str, first_batch: int = 0) -> tf.data.Dataset:
        """Endless (images (B, side, side, 3), labels (B, GRID, GRID))."""

        def make(number: np.int64) -> tuple[np.ndarray, np.ndarray]:
            rng = np.random.default_rng([self.seed, int(number)])
            images, labels = zip(*(self.crop(rng) for _ in range(batch_size)), strict=True)
            return np.array(images, dtype), np.array(labels, np.int32)

        def batch(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            images, labels = tf.numpy_function(make, [number], [dtype, tf.int32], stateful=False)
            return (
                tf.ensure_shape(images, [batch_size, self.side, self.side, 3]),
                tf.ensure_shape(labels, [batch_size, GRID, GRID]),
            )

        return tf.data.Dataset.counter(first_batch).map(batch).prefetch(2)

    def crop(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index = rng.choice(len(self.examples), p=self.chances)
        example, anchors = self.examples[index], self.anchors[index]()
        image, classes = example.pixels(), example.labels()
        shape = classes.shape
        centre = tuple(rng.integers(shape))
        if len(anchors) and rng.random() < ON_OBJECT:
            centre = np.unravel_index(rng.choice(anchors[rng.integers(len(anchors))]), shape)

        # Whole pixels are picked, never blended: noise keeps its grain, and labels their edges.
        zoom = _factor(self.jitter.zoom, rng) if rng.random() < 0.5 else 1.0
        offsets = np.round((np.arange(self.side) - self.side // 2) * zoom).astype(int)
        signs = rng.choice([-1, 1], 2) if self.jitter.flip else (1, 1)
        rows, columns = (
            middle + sign * offsets for middle, sign in zip(centre, signs, strict=True)
        )
        inside = np.outer((rows >= 0) & (rows < shape[0]), (columns >= 0) & (columns < shape[1]))
        cells = np.ix_(rows.clip(0, shape[0] - 1), columns.clip(0, shape[1] - 1))

        # Beyond the image lie zeros, as in the dense model.
        pixels = self._recoloured(image[cells], rng) * inside[..., None]
        labels = np.where(inside, classes[cells].astype(np.int32), OUTSIDE)
        if self.jitter.flip and rng.random() < 0.5:
            pixels, labels = pixels.swapaxes(0, 1), labels.T
        return np.broadcast_to(pixels, (*inside.shape, 3)), labels[self.centres, self.centres]

    def _recoloured(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        low, high = self.intensity_range
        levels = np.maximum((pixels.astype(np.float32) - low) / (high - low), 0)
        if pixels.shape[-1] == 3:
            if rng.random() < self.jitter.grey:
                levels = levels @ rng.dirichlet([2, 2, 2]).astype(np.float32)[:, None]
            else:
                levels **= np.array([_factor(self.jitter.colour, rng) for _ in range(3)], "float32")
        if rng.random() < 0.7:
            levels **= _factor(self.jitter.gamma, rng)
            # A gain that burns the image out would erase what the labels describe.
            headroom = max(1.1 / (float(levels.max()) + 1e-6), 1)
            levels *= min(_factor(self.jitter.gain, rng), headroom)
        values = low + levels * (high - low)
        return values.round().clip(0, 255) if pixels.dtype == np.uint8 else values


def _factor(largest: float, rng: np.random.Generator) -> float:
    return largest ** rng.uniform(-1, 1)


def _anchors(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some flat positions of each class but the background, one row a class."""
    present = np.flatnonzero(np.bincount(labels.ravel()))
    return np.array(
        [rng.choice(np.flatnonzero(labels == c), ANCHORS_PER_CLASS) for c in present if c]
    )


def _chances(examples: Sequence[LabelledImage], intensity_range: tuple[float, float]) -> np.ndarray:
    """Rare looks (grey or colour, on dark or on light) are drawn more often than their share."""
    looks = [
        (pixels.shape[-1], np.median(pixels[::8, ::8]) > np.mean(intensity_range))
        for pixels in (example.pixels() for example in examples)
    ]
    counts = Counter(looks)
    weights = np.array([counts[look] ** -0.4 for look in looks])
    return weights / weights.sum()
