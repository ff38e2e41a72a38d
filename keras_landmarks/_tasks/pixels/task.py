"""The pixels task, as the workflows see it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.findings import Finding, Section
from keras_landmarks._tasks.inputs.images import ImageFiles, centred
from keras_landmarks._tasks.inputs.kind import InputKinds
from keras_landmarks._tasks.pixels import folders, scores, tiles
from keras_landmarks._tasks.pixels.checks import survey
from keras_landmarks._tasks.pixels.examples import MaskedImage, evaluation_images, training_images
from keras_landmarks._tasks.pixels.metadata import PixelMetadata
from keras_landmarks._tasks.pixels.predicting import predict_image
from keras_landmarks._tasks.pixels.recipe import PixelData, PixelRecipe
from keras_landmarks._tasks.task import Evaluation, Task, TrainingPlan

if TYPE_CHECKING:
    import keras


class PixelTask(Task[MaskedImage]):
    name = "pixels"
    recipe_type = PixelRecipe
    inputs = InputKinds([ImageFiles()])
    output_key = "probabilities"
    expected_data = folders.EXPECTED

    def recognises(self, path: Path) -> bool:
        return any(folders.locate(path, splits) for splits in (folders.TRAIN, folders.VAL))

    def check(self, data: PixelData) -> list[Finding]:
        return survey(data).findings

    def training_examples(self, data: PixelData, start: PixelMetadata) -> list[MaskedImage]:
        return training_images(data)

    def evaluation_examples(self, data: PixelData, predictor: Predictor) -> list[MaskedImage]:
        return evaluation_images(data, predictor)

    def training_sources(self, data: PixelData) -> list[Path]:
        found = folders.locate(data.path, folders.TRAIN) or folders.locate(data.path, folders.VAL)
        return folders.images_to_predict(found[0]) if found else []

    def plan(self, recipe: PixelRecipe, split: Split, start: keras.Model | None) -> TrainingPlan:
        from keras_landmarks._tasks.pixels.training import plan_training

        return plan_training(recipe, split, start)

    def evaluate(
        self, predictor: Predictor, examples: list[MaskedImage], data: PixelData
    ) -> Evaluation:
        return scores.score(predictor, examples, data)

    def find_inputs(self, path: Path) -> list[Path]:
        return folders.images_to_predict(path)

    def result_names(self, stem: str) -> list[str]:
        return folders.result_names(stem)

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: PixelData
    ) -> list[Section]:
        return predict_image(predictor, source, folder, data)

    def probe(self, predictor: Predictor) -> Arrays:
        return tiles.probe(predictor)

    def fitted_sample(self, predictor: Predictor, image: np.ndarray) -> np.ndarray:
        """A dense model sees no further in a larger image, so one tile is enough."""
        if "patch_size" not in predictor.metadata or image.ndim != 3:
            return image
        ((shape, _), *_) = predictor.inputs.values()
        sides = zip(shape[1:3], image.shape, strict=False)
        return centred(image, [fixed or min(size, tiles.TILE) for fixed, size in sides])
