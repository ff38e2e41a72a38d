"""Random crops of images with masks, recoloured and sometimes emptied."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_landmarks._ops.intensity_levels import MOST_OVER_WHITE
from keras_landmarks.data._disk_cache import DiskCache, Stored
from keras_landmarks.data._prefetching import cutting_threads, prefetched
from keras_landmarks.data.empty_scenes import EmptyPatches, bar, sensor_noise, with_bar

#: The label of a pixel that the loss ignores.
OUTSIDE = -1
# The share of crops that are placed on an object, so that rare classes are seen.
ON_OBJECT = 0.6
ANCHORS_PER_CLASS = 512
# This many patches are sampled to learn what the inside of an object looks like.
OBJECT_PATCHES = 2000
MOST_FAULTY_PIXELS = 4
# The share of empty crops in which the image's border is visible.
FRAMED = 0.6
# The share of crops that get noise, if the recipe asks for it.
NOISY = 0.25

#: A crop's pixels, its labels, and whether each pixel lies inside the image.
View = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class LabelledImage:
    #: (H, W, 1 or C), in the model's units.
    pixels: Stored
    #: (H, W) class indices or object numbers, or OUTSIDE.
    labels: Stored


@dataclass(frozen=True)
class Jitter:
    """Each value is the largest factor of a change (1 for none), or the chance of making it."""

    flip: bool
    zoom: float
    gain: float
    gamma: float
    colour: float
    grey: float
    empty: float
    invert: float = 0.0
    noise: float = 0.0


class MaskedCrops(ABC):
    """Batch number n depends on the seed and n alone."""

    def __init__(
        self,
        examples: Sequence[LabelledImage],
        side: int,
        centres: slice,
        reach: int,
        *,
        intensity_range: ArrayLike,
        jitter: Jitter,
        seed: int,
        channels: int = 3,
    ) -> None:
        """`centres` are the rows and columns whose labels count, and the network sees `reach`
        pixels around each. `intensity_range` is one (black, white), or one for each channel.
        """
        self.examples = examples
        self.channels = channels
        self.black, white = np.array(intensity_range, np.float32).T
        self.span = white - self.black
        self.jitter = jitter
        self.seed = seed
        self.side, self.centres = side, centres
        rng = np.random.default_rng(seed)
        cache = DiskCache()
        # If an image has only scribbles, a crop at a random place would mostly be unlabelled.
        self.sparse = [np.mean(example.labels() == OUTSIDE) > 0.5 for example in examples]
        self.anchors = [
            cache.store(_anchors(self.classes_of(example), 0 if sparse else 1, rng))
            for example, sparse in zip(examples, self.sparse, strict=True)
        ]
        self.chances = _chances(examples, float(np.asarray(intensity_range).mean()))
        self.empty_patches = self._empty_patches(reach, rng)

    @abstractmethod
    def view(self, example: LabelledImage, centre: tuple, rng: np.random.Generator) -> View:
        """Cuts out a crop that shows the pixel `centre`."""

    def classes_of(self, example: LabelledImage) -> np.ndarray:
        return example.labels()

    def dataset(self, batch_size: int, dtype: str, first_batch: int = 0) -> tf.data.Dataset:
        """Endless (images (B, side, side, C), labels (B, centres, centres))."""
        grid = len(range(self.side)[self.centres])

        def make(number: np.int64) -> tuple[np.ndarray, np.ndarray]:
            rng = np.random.default_rng([self.seed, int(number)])
            images, labels = zip(*(self.crop(rng) for _ in range(batch_size)), strict=True)
            return np.array(images, dtype), np.array(labels, np.int32)

        def batch(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            images, labels = tf.numpy_function(make, [number], [dtype, tf.int32], stateful=False)
            return (
                tf.ensure_shape(images, [batch_size, self.side, self.side, self.channels]),
                tf.ensure_shape(labels, [batch_size, grid, grid]),
            )

        return prefetched(tf.data.Dataset.counter(first_batch).map(batch, cutting_threads()), 2)

    def crop(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index = rng.choice(len(self.examples), p=self.chances)
        example, anchors = self.examples[index], self.anchors[index]()
        is_deep, shape = example.pixels().dtype != np.uint8, example.labels().shape
        centre = tuple(rng.integers(shape))
        if len(anchors) and (rng.random() < ON_OBJECT or self.sparse[index]):
            centre = np.unravel_index(rng.choice(anchors[rng.integers(len(anchors))]), shape)

        pixels, labels, inside = self.view(example, centre, rng)
        levels = self._recoloured(self._levels(pixels), rng)
        levels, labels, inside = self._spoiled(levels, labels, inside, is_deep, rng)
        # Pixels outside the image are zero, as in the dense model's padding.
        pixels = (self.black + levels * self.span) * inside[..., None]
        if not is_deep:
            pixels = pixels.round().clip(0, 255)
        if self.jitter.flip and rng.random() < 0.5:
            pixels, labels = pixels.swapaxes(0, 1), labels.T
        pixels = np.broadcast_to(pixels, (*inside.shape, self.channels))
        return pixels, labels[self.centres, self.centres]

    def _levels(self, pixels: np.ndarray) -> np.ndarray:
        over_black = pixels.astype(np.float32) - self.black
        return over_black.clip(0, MOST_OVER_WHITE * self.span) / self.span

    def _recoloured(self, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        channels = levels.shape[-1]
        if channels > 1:
            if rng.random() < self.jitter.grey:
                levels = levels @ rng.dirichlet([2] * channels).astype(np.float32)[:, None]
            else:
                powers = [factor(self.jitter.colour, rng) for _ in range(channels)]
                levels **= np.array(powers, np.float32)
        if rng.random() < 0.7:
            levels **= factor(self.jitter.gamma, rng)
            # Limit the gain, because saturating the image would erase what the labels describe.
            brightest = float(levels.max(initial=0, where=levels < 2))
            levels *= min(factor(self.jitter.gain, rng), max(1.1 / (brightest + 1e-6), 1))
        if self.jitter.noise and rng.random() < NOISY:
            contrast = float(np.ptp(levels.clip(0, 1)))
            noise = sensor_noise(levels.shape, self.jitter.noise * contrast * rng.random(), rng)
            # Users often subtract the background, which cuts its noise off at black.
            levels = (levels + noise - levels.min() * (rng.random() < 0.3)).clip(0)
        if self.jitter.invert and levels.mean() < 0.5 and rng.random() < self.jitter.invert:
            darkening = rng.uniform(0.3, 1) / max(float(levels.max()), 0.1)
            levels = rng.uniform(0.6, 1) * (1 - levels * darkening)
        return levels

    def _spoiled(
        self,
        levels: np.ndarray,
        labels: np.ndarray,
        inside: np.ndarray,
        deep: bool,
        rng: np.random.Generator,
    ) -> View:
        """Sometimes empties the crop, covers it by a bar or adds faulty pixels, equally often."""
        draw = rng.random()
        if draw >= 3 * self.jitter.empty:
            return levels, labels, inside
        # The network clips at MOST_OVER_WHITE, so most faulty values end up at that level.
        white = rng.uniform(1, 2 * MOST_OVER_WHITE) if deep and rng.random() < 0.25 else 1.0
        if draw >= 2 * self.jitter.empty:
            rows, columns = rng.integers(self.side, size=(2, rng.integers(MOST_FAULTY_PIXELS) + 1))
            background = labels[rows, columns] == 0
            levels[rows[background], columns[background]] = white * (rng.random() < 0.8)
            return levels, labels, inside
        scene = self.empty_patches.scene(self.side, rng)
        if scene is None:
            return levels, labels, inside
        # Unlabelled pixels stay unlabelled, or a few empty scenes would outweigh all scribbles.
        nothing = np.minimum(labels, 0)
        if draw < self.jitter.empty:
            outermost = [self.centres.start, self.centres.stop - 1]
            nothing[np.ix_(outermost, outermost)] = 0
            return scene * white, nothing, self._frame(rng)
        box = bar(self.side, self.side, rng)
        return (
            with_bar(np.broadcast_to(levels, scene.shape), box, scene * white),
            with_bar(labels, box, nothing),
            inside,
        )

    def _frame(self, rng: np.random.Generator) -> np.ndarray:
        """The mask of the pixels of an empty crop that lie inside the image.

        Against the zero padding, an image's corner looks like an object's, and random crops would
        hardly ever show one. So the image usually ends near the outermost patches.
        """
        places = np.arange(self.side)
        if rng.random() >= FRAMED:
            return np.ones((self.side, self.side), bool)
        before, after = self.centres.start - rng.geometric(0.3, (2, 2, 1)) + 1
        rows, columns = (places >= before) & (places < self.side - after)
        return np.outer(rows, columns)

    def _empty_patches(self, margin: int, rng: np.random.Generator) -> EmptyPatches:
        patches = EmptyPatches(self.channels, self.jitter.gain)
        for index in np.sort(rng.choice(len(self.examples), OBJECT_PATCHES, p=self.chances)):
            example, anchors = self.examples[index], self.anchors[index]()
            labels = example.labels()
            if anchors.size and labels.flat[place := rng.choice(anchors.ravel())]:
                centre = np.unravel_index(place, labels.shape)
                around = tuple(slice(max(at - margin, 0), at + margin + 1) for at in centre)
                patches.see_object(self._levels(example.pixels()[around]), labels[around])
        return patches


def factor(largest: float, rng: np.random.Generator) -> float:
    return largest ** rng.uniform(-1, 1)


def _anchors(labels: np.ndarray, first_class: int, rng: np.random.Generator) -> np.ndarray:
    """A sample of flat pixel positions, in one row for each class that is present."""
    places = (np.flatnonzero(labels == c) for c in range(first_class, int(labels.max()) + 1))
    return np.array([rng.choice(found, ANCHORS_PER_CLASS) for found in places if len(found)])


def _chances(examples: Sequence[LabelledImage], mid_grey: float) -> np.ndarray:
    """Oversamples the rare kinds of image: grey or colour, on a dark or a light background."""
    looks = [
        (pixels.shape[-1], np.median(pixels[::8, ::8]) > mid_grey)
        for pixels in (example.pixels() for example in examples)
    ]
    counts = Counter(looks)
    weights = np.array([counts[look] ** -0.4 for look in looks])
    return weights / weights.sum()
