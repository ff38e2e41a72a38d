"""Trains a patch classifier on grids of patches, and delivers its dense form."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._backend import primitives
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.pixels.examples import MaskedImage
from keras_landmarks._tasks.pixels.recipe import PixelRecipe
from keras_landmarks._tasks.pixels.scores import dice_and_iou, overlaps
from keras_landmarks._tasks.pixels.training import read_material, take_weights
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data.masked_crops import OUTSIDE, LabelledImage
from keras_landmarks.data.pixel_crops import PixelCrops
from keras_landmarks.models._patch_network import STRIDE, patch_network
from keras_landmarks.models.to_fully_convolutional import to_fully_convolutional

NETWORK = {"patch_size": 31, "width": 32}
# Mild, since brightness or size may be what tells classes apart.
AUGMENTATION = {"zoom": 1.2, "gain": 1.25, "noise": 0.0, "empty": 0.1}
BATCH_SIZE = 16
# Validation processes this many image rows at once. It must be a multiple of STRIDE.
STRIP = 256


def plan_training(
    recipe: PixelRecipe, split: Split[MaskedImage], start: keras.Model | None
) -> TrainingPlan:
    material = read_material(recipe, split, start, MaskedImage.read_classes)
    recipe = material.filled(
        model=NETWORK, augmentation=AUGMENTATION, training={"batch_size": BATCH_SIZE}
    )
    examples, sizes = material.examples, recipe.model.model_dump(include=set(NETWORK))
    trained, patch_size = [examples[example] for example in split.trained], sizes["patch_size"]
    options = material.crop_options(recipe)
    crops = PixelCrops(trained, patch_size=patch_size, stride=STRIDE, **options)
    options = {**sizes, **material.intensities, "dtype": material.dtype}
    build = partial(patch_network, material.coding.num_classes, **options)
    network = build()
    if start is not None:
        take_weights(network, start)

    def validate() -> dict[str, float]:
        chosen = [examples[example] for example in split.sample.chosen()]
        scores = [_dice_on_grid(network, example, patch_size) for example in chosen]
        return {"dice": float(np.mean(scores))}

    return TrainingPlan(
        recipe=recipe,
        model=network,
        rebuild=build,
        batches=lambda training, first: crops.dataset(training.batch_size, material.dtype, first),
        loss=_PatchLoss(from_logits=True, ignore_class=OUTSIDE),
        validate=validate,
        monitor="dice",
        higher_is_better=True,
        deliver=lambda: _dense_form(
            network, patch_size, {"width": sizes["width"], **material.metadata}
        ),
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


def _dense_form(network: keras.Model, size: int, metadata: dict[str, Any]) -> keras.Model:
    patches = keras.Input((size, size, network.input.shape[-1]), dtype=network.input.dtype)
    classifier = keras.Model(patches, keras.layers.Softmax()(network(patches)), name="pixels")
    dense = to_fully_convolutional(classifier)
    dense.metadata |= metadata
    return dense
