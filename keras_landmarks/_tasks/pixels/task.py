"""A class for every pixel, from a patch classifier in dense form."""

from __future__ import annotations

from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_landmarks._tasks.findings import Finding, Gallery, Picture, Section, Table
from keras_landmarks._tasks.pixels import examples as folders
from keras_landmarks._tasks.pixels import pictures
from keras_landmarks._tasks.pixels.checks import survey, tell
from keras_landmarks._tasks.pixels.masks.for_model import coding_for
from keras_landmarks._tasks.pixels.predicting import label_file
from keras_landmarks._tasks.pixels.recipe import PixelData, PixelRecipe
from keras_landmarks._tasks.pixels.scores import score_pairs
from keras_landmarks._tasks.pixels.tiles import probe, require_pixel_model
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
        tell(findings)
        chosen = list(compress(pairs, choose([pair.image for pair in pairs])))
        return score_pairs(predictor, chosen, coding_for(predictor, pairs, data), data)

    def find_inputs(self, path: Path) -> list[Path]:
        return folders.images_to_predict(path)

    def training_images(self, data: PixelData) -> list[Path]:
        found = folders.locate(data.path, folders.TRAIN) or folders.locate(data.path, folders.VAL)
        return folders.images_to_predict(found[0]) if found else []

    def result_names(self, stem: str) -> list[str]:
        return folders.result_names(stem)

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: PixelData
    ) -> list[Section]:
        require_pixel_model(predictor)
        pixels, labels = label_file(predictor, source, data)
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
        return probe(predictor)


TASK = PixelTask()
