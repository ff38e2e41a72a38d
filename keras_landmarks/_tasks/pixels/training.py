"""Trains a patch classifier on grids of patches, and delivers its dense form."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._ops.replicas import batch_total, replica_count
from keras_landmarks._progress import track
from keras_landmarks._tasks.pixels.intensities import in_units, range_of, read_plain
from keras_landmarks._tasks.pixels.masks import Coding, read_mask
from keras_landmarks._tasks.pixels.recipe import PixelNetwork, PixelRecipe
from keras_landmarks._tasks.pixels.scores import dice_and_iou, overlaps, score_pairs
from keras_landmarks._tasks.pixels.survey import raise_first_error, survey
from keras_landmarks._tasks.task import TrainingPlan, hold_back
from keras_landmarks.data._disk_cache import DiskCache
from keras_landmarks.data.pixel_crops import OUTSIDE, Jitter, LabelledImage, PixelCrops
from keras_landmarks.models._patch_network import STRIDE, patch_network
from keras_landmarks.models.to_fully_convolutional import to_fully_convolutional

# Rows of an image that validation takes at once. A multiple of STRIDE.
STRIP = 256


def plan(recipe: PixelRecipe, start: keras.Model | None) -> TrainingPlan:
    found = survey(recipe.data)
    raise_first_error(found.findings)
    coding = found.coding
    assert coding is not None
    trained, held = hold_back(found.pairs, recipe.training)

    settings = recipe.model
    dtype = "uint8" if found.any_8_bits else "float32"
    if start is not None:
        settings, dtype = _settings_of(start), start.input.dtype
    limits = settings.intensity_range or (
        (0.0, 255.0) if dtype == "uint8" else range_of(read_plain(pair.image) for pair in trained)
    )
    settings = settings.model_copy(update={"intensity_range": limits})
    cache = DiskCache()
    examples = {
        pair: LabelledImage(
            cache.store(in_units(read_plain(pair.image), dtype, list(limits))),
            cache.store(coding.classes(read_mask(pair), pair.mask)),
        )
        for pair in track(found.pairs, "Reading images")
    }
    crops = PixelCrops(
        [examples[pair] for pair in trained],
        patch_size=settings.patch_size,
        stride=STRIDE,
        intensity_range=limits,
        jitter=Jitter(**recipe.augmentation.model_dump()),
        seed=recipe.training.seed,
    )
    build = partial(patch_network, coding.num_classes, dtype=dtype, **settings.model_dump())
    network = build()
    if start is not None:
        _take_weights(network, start)

    def validate() -> dict[str, float]:
        scores = [_dice_on_grid(network, examples[pair], settings.patch_size) for pair in held]
        return {"dice": float(np.mean(scores))}

    data = recipe.data.model_copy(update={"masks": coding.kind})
    return TrainingPlan(
        recipe=recipe.model_copy(update={"data": data, "model": settings}),
        model=network,
        rebuild=build,
        batches=lambda training, first: crops.dataset(training.batch_size, dtype, first),
        loss=_PatchLoss(from_logits=True, ignore_class=OUTSIDE),
        validate=validate,
        monitor="dice",
        higher_is_better=True,
        deliver=lambda: _dense_form(network, settings, coding),
        assess=lambda predictor: score_pairs(predictor, held, coding),
        sources=[[pair.image for pair in part] for part in (trained, held)],
    )


class _PatchLoss(keras.losses.SparseCategoricalCrossentropy):
    """The mean over the patches inside their images, however many of them each replica got."""

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        inside = tf.cast(y_true != OUTSIDE, tf.float32)
        share = tf.math.divide_no_nan(tf.reduce_sum(inside), batch_total(inside))
        return super().__call__(y_true, y_pred, sample_weight) * share * replica_count()


def _dice_on_grid(network: keras.Model, example: LabelledImage, patch_size: int) -> float:
    """From every fourth pixel on each axis, at a small part of the dense map's cost."""
    margin = patch_size // 2
    labels = example.labels()
    padded = np.pad(example.pixels(), [(margin, margin), (margin, margin), (0, 0)])
    found = []
    for top in range(0, len(labels), STRIP):
        strip = padded[top : top + STRIP + 2 * margin].astype(network.input.dtype)
        logits = network(np.broadcast_to(strip, (1, *strip.shape[:2], 3)), training=False)
        found.append(np.argmax(logits[0], -1))
    return dice_and_iou(overlaps(np.concatenate(found), labels[::STRIDE, ::STRIDE]))[0]


def _dense_form(network: keras.Model, settings: PixelNetwork, coding: Coding) -> keras.Model:
    size = settings.patch_size
    patches = keras.Input((size, size, 3), dtype=network.input.dtype)
    classifier = keras.Model(patches, keras.layers.Softmax()(network(patches)), name="pixels")
    dense = to_fully_convolutional(classifier)
    dense.metadata |= {
        "width": settings.width,
        "intensity_range": settings.intensity_range,
        "masks": coding.kind,
        "class_values": coding.values,
    }
    return dense


def _settings_of(start: keras.Model) -> PixelNetwork:
    metadata: dict[str, Any] = getattr(start, "metadata", {})
    if "width" not in metadata:
        raise InputError(
            f"Training can only start from a model that the pixels task made, and {start.name!r} "
            "is not one. Train it further in Python, with compile and fit."
        )
    return PixelNetwork(
        patch_size=metadata["patch_size"][0],
        width=metadata["width"],
        intensity_range=metadata["intensity_range"],
    )


def _take_weights(network: keras.Model, start: keras.Model) -> None:
    """The dense form has the same weights in the same order. Other classes get a new last layer."""
    for own, given in zip(network.weights, start.weights, strict=True):
        if own.shape == given.shape:
            own.assign(given)
