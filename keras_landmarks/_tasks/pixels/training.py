"""Trains a patch classifier on grids of patches, and delivers its dense form."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._backend import primitives
from keras_landmarks._progress import track
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.inputs.image_units import in_units
from keras_landmarks._tasks.pixels.derive import derive
from keras_landmarks._tasks.pixels.examples import MaskedImage
from keras_landmarks._tasks.pixels.masks.coding import Coding
from keras_landmarks._tasks.pixels.recipe import PixelNetwork, PixelRecipe
from keras_landmarks._tasks.pixels.scores import dice_and_iou, overlaps
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data._disk_cache import DiskCache
from keras_landmarks.data.pixel_crops import OUTSIDE, Jitter, LabelledImage, PixelCrops
from keras_landmarks.models._patch_network import STRIDE, patch_network
from keras_landmarks.models.to_fully_convolutional import to_fully_convolutional

# Validation processes this many image rows at once. It must be a multiple of STRIDE.
STRIP = 256


def plan_training(
    recipe: PixelRecipe, split: Split[MaskedImage], start: keras.Model | None
) -> TrainingPlan:
    found, coding = split.trained[0].survey, split.trained[0].coding
    assert found is not None
    dtype = start.input.dtype if start else "uint8" if found.any_8_bits else "float32"
    settings = derive(recipe.model, dtype, found.stains, split.trained, start)
    limits, channels = settings.channel_ranges or settings.intensity_range, found.stains or 3
    assert limits is not None

    cache = DiskCache()
    examples = {
        example: LabelledImage(
            cache.store(in_units(example.read(), dtype, settings.model_dump())),
            cache.store(example.read_classes()),
        )
        for example in track([*dict.fromkeys(split.trained + split.held_back)], "Reading images")
    }
    crops = PixelCrops(
        [examples[example] for example in split.trained],
        patch_size=settings.patch_size,
        stride=STRIDE,
        intensity_range=limits,
        jitter=Jitter(**recipe.augmentation.model_dump()),
        seed=recipe.training.seed,
        channels=channels,
    )
    build = partial(
        patch_network,
        coding.num_classes,
        patch_size=settings.patch_size,
        width=settings.width,
        intensity_range=limits,
        dtype=dtype,
        channels=channels,
    )
    network = build()
    if start is not None:
        _take_weights(network, start)

    def validate() -> dict[str, float]:
        chosen = [examples[example] for example in split.sample.chosen()]
        scores = [_dice_on_grid(network, example, settings.patch_size) for example in chosen]
        return {"dice": float(np.mean(scores))}

    unlabelled = recipe.data.unlabelled if coding.unlabelled is None else coding.unlabelled
    data = recipe.data.updated(masks=coding.kind, unlabelled=unlabelled)
    return TrainingPlan(
        recipe=recipe.updated(data=data, model=settings),
        model=network,
        rebuild=build,
        batches=lambda training, first: crops.dataset(training.batch_size, dtype, first),
        loss=_PatchLoss(from_logits=True, ignore_class=OUTSIDE),
        validate=validate,
        monitor="dice",
        higher_is_better=True,
        deliver=lambda: _dense_form(network, settings, coding, bool(found.stains)),
    )


class _PatchLoss(keras.losses.SparseCategoricalCrossentropy):
    """Averages over the patches that lie inside their images, however replicas share them."""

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        inside = tf.cast(y_true != OUTSIDE, tf.float32)
        share = tf.math.divide_no_nan(tf.reduce_sum(inside), primitives.batch_total(inside))
        return super().__call__(y_true, y_pred, sample_weight) * share * primitives.replica_count()


def _dice_on_grid(network: keras.Model, example: LabelledImage, patch_size: int) -> float:
    """Scores every fourth pixel on each axis, which costs far less than the dense map."""
    margin = patch_size // 2
    labels = example.labels()
    padded = np.pad(example.pixels(), [(margin, margin), (margin, margin), (0, 0)])
    found = []
    for top in range(0, len(labels), STRIP):
        strip = padded[top : top + STRIP + 2 * margin].astype(network.input.dtype)
        strip = np.broadcast_to(strip, (1, *strip.shape[:2], network.input.shape[-1]))
        logits = network(strip, training=False)
        found.append(np.argmax(logits[0], -1))
    return dice_and_iou(overlaps(np.concatenate(found), _on_grid(labels)))[0]


def _on_grid(labels: np.ndarray) -> np.ndarray:
    """Samples labels on the grid. Scribbles may miss its points, so these take a nearby label."""
    grid = labels[::STRIDE, ::STRIDE]
    if np.mean(grid == OUTSIDE) < 0.5:
        return grid
    padded = np.pad(labels, STRIDE // 2, constant_values=OUTSIDE)
    cells = np.lib.stride_tricks.sliding_window_view(padded, (STRIDE, STRIDE))
    nearby = cells[: len(labels) : STRIDE, : labels.shape[1] : STRIDE].max(axis=(2, 3))
    return np.where(grid == OUTSIDE, nearby, grid)


def _dense_form(
    network: keras.Model, settings: PixelNetwork, coding: Coding, stains: bool
) -> keras.Model:
    size = settings.patch_size
    patches = keras.Input((size, size, network.input.shape[-1]), dtype=network.input.dtype)
    classifier = keras.Model(patches, keras.layers.Softmax()(network(patches)), name="pixels")
    dense = to_fully_convolutional(classifier)
    dense.metadata |= {
        "width": settings.width,
        "intensity_range": settings.intensity_range,
        "channel_ranges": settings.channel_ranges,
        "stains": stains,
        **coding.metadata,
    }
    return dense


def _take_weights(network: keras.Model, start: keras.Model) -> None:
    """The dense form has the same weights in the same order. Those of another shape stay random."""
    for own, given in zip(network.weights, start.weights, strict=True):
        if own.shape == given.shape:
            own.assign(given)
