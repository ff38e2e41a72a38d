"""The pixels task, as the workflows see it."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.inputs.images import ImageFiles, centred
from keras_landmarks._tasks.inputs.kind import InputKinds
from keras_landmarks._tasks.pixels import folders, tiles
from keras_landmarks._tasks.pixels.checks import survey
from keras_landmarks._tasks.pixels.examples import MaskedImage, evaluation_images, training_images
from keras_landmarks._tasks.pixels.predicting import predict_image
from keras_landmarks._tasks.pixels.recipe import PixelData, PixelRecipe
from keras_landmarks._tasks.pixels.scores import score
from keras_landmarks._tasks.task import Task, TrainingPlan


class PixelTask(Task[MaskedImage]):
    name = "pixels"
    recipe_type = PixelRecipe
    inputs = InputKinds([ImageFiles()])
    output_key = "probabilities"
    expected_data = folders.EXPECTED

    training_examples = staticmethod(training_images)
    evaluation_examples = staticmethod(evaluation_images)
    score = staticmethod(score)
    find_inputs = staticmethod(folders.images_to_predict)
    result_names = staticmethod(folders.result_names)
    predict = staticmethod(predict_image)
    probe = staticmethod(tiles.probe)

    def recognises(self, path: Path) -> bool:
        return any(folders.locate(path, splits) for splits in (folders.TRAIN, folders.VAL))

    def check(self, data: PixelData) -> list[Finding]:
        return survey(data).findings

    def training_sources(self, data: PixelData) -> list[Path]:
        found = folders.locate(data.path, folders.TRAIN) or folders.locate(data.path, folders.VAL)
        return folders.images_to_predict(found[0]) if found else []

    def plan(self, recipe: PixelRecipe, split: Split, start: Any) -> TrainingPlan:
        from keras_landmarks._tasks.pixels.training import plan_training

        return plan_training(recipe, split, start)

    def fitted_sample(self, predictor: Predictor, image: np.ndarray) -> np.ndarray:
        """A dense model's receptive field does not grow with the image, so one tile is enough."""
        if "patch_size" not in predictor.metadata or image.ndim != 3:
            return image
        ((shape, _), *_) = predictor.inputs.values()
        sides = zip(shape[1:3], image.shape, strict=False)
        return centred(image, [fixed or min(size, tiles.TILE) for fixed, size in sides])
