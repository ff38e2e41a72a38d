"""A class for every pixel, from a patch classifier in dense form."""

from __future__ import annotations

from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_landmarks._progress import note
from keras_landmarks._tasks.findings import Finding, Gallery, Picture, Section, Table
from keras_landmarks._tasks.pixels import folders, pictures
from keras_landmarks._tasks.pixels.intensities import read_for
from keras_landmarks._tasks.pixels.masks import Coding, infer_coding, read_mask, take_census
from keras_landmarks._tasks.pixels.recipe import PixelData, PixelRecipe
from keras_landmarks._tasks.pixels.scores import score_pairs
from keras_landmarks._tasks.pixels.survey import raise_first_error, survey
from keras_landmarks._tasks.pixels.tiles import classify_image, require_pixel_model
from keras_landmarks._tasks.task import (
    Arrays,
    Choice,
    Evaluation,
    Predictor,
    Task,
    TrainingPlan,
    every_example,
)

if TYPE_CHECKING:
    import keras

PROBE_MARGIN = 17


class PixelTask(Task):
    name = "pixels"
    recipe_type = PixelRecipe
    output_key = "probabilities"
    expected_data = folders.EXPECTED

    def recognises(self, path: Path) -> bool:
        return any(folders.locate(path, splits) for splits in (folders.TRAIN, folders.VAL))

    def check(self, data: PixelData) -> list[Finding]:
        return survey(data).findings

    def plan(self, recipe: PixelRecipe, start: keras.Model | None) -> TrainingPlan:
        from keras_landmarks._tasks.pixels.training import plan

        return plan(recipe, start)

    def evaluate(
        self, predictor: Predictor, data: PixelData, choose: Choice = every_example
    ) -> Evaluation:
        require_pixel_model(predictor)
        pairs, findings = folders.find_pairs(data.path, folders.VAL)
        raise_first_error(findings)
        for finding in findings:
            note(str(finding))
        chosen = list(compress(pairs, choose([pair.image for pair in pairs])))
        return score_pairs(predictor, chosen, _coding_for(predictor, pairs, data))

    def find_inputs(self, path: Path) -> list[Path]:
        return folders.images_to_predict(path)

    def training_images(self, data: PixelData) -> list[Path]:
        found = folders.locate(data.path, folders.TRAIN) or folders.locate(data.path, folders.VAL)
        return folders.images_to_predict(found[0]) if found else []

    def result_names(self, stem: str) -> list[str]:
        return [f"{stem}_labels.png", f"{stem}_overlay.png"]

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: PixelData
    ) -> list[Section]:
        require_pixel_model(predictor)
        pixels = read_for(predictor, source)
        labels = classify_image(predictor, pixels, source)
        labels_name, overlay_name = self.result_names(self.stem(source))
        pictures.write_labels(folder / labels_name, labels, predictor.metadata.get("class_values"))
        overlay = pictures.overlay(pixels, labels)
        overlay.save(folder / overlay_name, compress_level=1)
        height, width = labels.shape
        row: list[str | int | float] = [
            source.name,
            width,
            height,
            100 * np.count_nonzero(labels) / labels.size,
        ]
        return [
            Table(
                "Images",
                ["image", "width", "height", "foreground (%)"],
                [row],
                bars="foreground (%)",
            ),
            Gallery("Overlays", [Picture(source.name, pictures.thumbnail(overlay))]),
        ]

    def probe(self, predictor: Predictor) -> Arrays:
        rng = np.random.default_rng(0)
        low, high = predictor.metadata.get("intensity_range", (0, 1))
        arrays = {}
        for name, (shape, dtype) in predictor.inputs.items():
            patch = predictor.metadata.get("patch_size", [47] * (len(shape) - 2))
            free = [1, *(size + PROBE_MARGIN for size in patch), 1][: len(shape)]
            sizes = [fixed or size for fixed, size in zip(shape, free, strict=True)]
            top = max(high, 255) if dtype.kind in "iu" else high
            arrays[name] = rng.uniform(low, top, sizes).astype(dtype)
        return arrays


def _coding_for(predictor: Predictor, pairs: list[folders.Pair], data: PixelData) -> Coding:
    """What the masks meant when the model was trained, unless the user says otherwise."""
    trained_on, values = predictor.metadata.get("masks"), predictor.metadata.get("class_values")
    if (data.masks or trained_on) == "instances":
        return Coding("instances")
    if values is not None:
        return Coding("classes", values)
    censuses = [take_census(read_mask(pair)) for pair in pairs]
    coding = infer_coding(censuses, data.masks, pairs[0].mask.parent)
    if coding.values is None:
        return coding
    # The model does not say which value each class had, so the values must be its indices.
    classes = max(predictor(TASK.probe(predictor))["probabilities"].shape[-1], 2)
    return Coding("classes", list(range(classes)))


TASK = PixelTask()
