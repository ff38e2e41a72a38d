"""Trains an `InstanceSegmenter` on crops of label maps."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._runtimes.keras_model import KerasRuntime
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.pixels.examples import MaskedImage
from keras_landmarks._tasks.pixels.instances.derive import sizes_for
from keras_landmarks._tasks.pixels.instances.matching import MAIN_SCORE, Match, match, mean_scores
from keras_landmarks._tasks.pixels.instances.tiles import segment_image
from keras_landmarks._tasks.pixels.recipe import PixelRecipe
from keras_landmarks._tasks.pixels.training import read_material, take_weights
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data.instance_crops import InstanceCrops
from keras_landmarks.models import InstanceSegmenter
from keras_landmarks.models._instance_network import context_of, instance_backbone

# With only one class, neither size nor brightness says what an object is.
AUGMENTATION = {"zoom": 1.6, "gain": 1.6, "noise": 0.08, "empty": 0.04}
BATCH_SIZE, HOPS = 4, 6
# The share by which chance moves the score of one image.
NOISE = 0.1
MIN_SCORES = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75)
SHOWN = (MAIN_SCORE, "count_error", "dice")


def plan_training(
    recipe: PixelRecipe, split: Split[MaskedImage], start: keras.Model | None
) -> TrainingPlan:
    material = read_material(recipe, split, start, MaskedImage.read_instances)
    trained = [material.examples[example] for example in split.trained]
    zoom = recipe.augmentation.zoom or AUGMENTATION["zoom"]
    recipe = material.filled(
        model=sizes_for((example.labels() for example in trained), zoom) | {"hops": HOPS},
        augmentation=AUGMENTATION,
        training={"batch_size": BATCH_SIZE},
    )
    sizes = recipe.model.model_dump()
    crops = InstanceCrops(trained, side=sizes["crop_size"], **material.crop_options(recipe))

    limits = [sizes["min_score"]] if sizes["min_score"] else MIN_SCORES
    chosen = {"min_score": limits[0]}

    def build() -> InstanceSegmenter:
        widths = sizes["widths"]
        return InstanceSegmenter(
            instance_backbone(widths, dtype=material.dtype, **material.intensities),
            object_size=sizes["object_size"],
            size_multiple=1,
            min_size=sizes["min_size"],
            min_score=limits[0],
            hops=sizes["hops"],
            metadata={**material.metadata, "widths": widths, "context": context_of(widths)},
            name="instances",
        )

    model = build()
    if start is not None:
        take_weights(model, start)
    predictor = KerasRuntime(model)

    def validate() -> dict[str, float]:
        matches: list[list[Match]] = [[] for _ in limits]
        for example in split.sample.chosen():
            stored = material.examples[example]
            found = segment_image(predictor, stored.pixels(), example.source)
            for limit, own in zip(limits, matches, strict=True):
                found = found.only(found.scores >= limit)
                own.append(match(found.labels, stored.labels()))
        scores = [mean_scores(own) for own in matches]
        best = int(np.argmax([each[MAIN_SCORE] - each["count_error"] / 2 for each in scores]))
        chosen["min_score"] = limits[best]
        return {name: scores[best][name] for name in SHOWN}

    def batches(training: Any, first: int) -> tf.data.Dataset:
        pairs = crops.dataset(training.batch_size, material.dtype, first)
        return pairs.map(lambda images, labels: (images, {"labels": labels}))

    return TrainingPlan(
        recipe=recipe,
        model=model,
        rebuild=build,
        batches=batches,
        validate=validate,
        monitor=MAIN_SCORE,
        higher_is_better=True,
        deliver=lambda: model.with_options(**chosen),
        noise=NOISE,
    )
