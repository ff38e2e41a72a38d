"""The pixels task, as the workflows see it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.findings import Facts, Fault, Finding, Section
from keras_landmarks._tasks.inputs.images import ImageFiles, centred
from keras_landmarks._tasks.inputs.kind import InputKinds
from keras_landmarks._tasks.pixels import folders, predicting, scores, tiles
from keras_landmarks._tasks.pixels.checks import survey
from keras_landmarks._tasks.pixels.examples import MaskedImage, evaluation_images, training_images
from keras_landmarks._tasks.pixels.instances import predicting as instance_predicting
from keras_landmarks._tasks.pixels.instances import scores as instance_scores
from keras_landmarks._tasks.pixels.instances.comparison import InstancesComparison
from keras_landmarks._tasks.pixels.metadata import finds_instances
from keras_landmarks._tasks.pixels.recipe import PixelData, PixelRecipe
from keras_landmarks._tasks.task import Evaluation, Results, Task, TrainingPlan, Trials


class PixelTask(Task[MaskedImage]):
    name = "pixels"
    recipe_type = PixelRecipe
    inputs = InputKinds([ImageFiles()])
    output_key = "probabilities"
    expected_data = folders.EXPECTED
    settings_for_folders: ClassVar = {"model.kind": "auto"}
    main_settings = ("model.kind", "model.object_size", "model.min_size", "model.intensity_range")
    comparison = InstancesComparison()

    training_examples = staticmethod(training_images)
    evaluation_examples = staticmethod(evaluation_images)
    find_inputs = staticmethod(folders.images_to_predict)
    probe = staticmethod(tiles.probe)

    def __init__(self, of_instances: bool = False) -> None:
        #: Whether the model at hand tells objects apart.
        self.of_instances = of_instances

    def for_model(self, predictor: Predictor) -> Task:
        return PixelTask(finds_instances(predictor))

    def recognises(self, path: Path) -> bool:
        return any(folders.locate(path, splits) for splits in (folders.TRAIN, folders.VAL))

    def check(self, data: PixelData) -> list[Finding]:
        return survey(data).findings

    def describe(self, examples: list[MaskedImage]) -> str:
        coding = examples[0].coding
        held = "objects" if coding.kind == "instances" else f"{coding.num_classes} classes"
        return f"{len(examples)} images with masks of {held}"

    def training_sources(self, data: PixelData) -> list[Path]:
        found = folders.locate(data.path, folders.TRAIN) or folders.locate(data.path, folders.VAL)
        return folders.images_to_predict(found[0]) if found else []

    def plan(self, recipe: PixelRecipe, split: Split, start: Any) -> TrainingPlan:
        from keras_landmarks._tasks.pixels import derive, patch_training
        from keras_landmarks._tasks.pixels.instances import training as instance_training

        kind = derive.kind_of(recipe.model, split.trained[0].survey, start)
        recipe = recipe.updated(model=recipe.model.updated(kind=kind))
        training = instance_training if kind == "instances" else patch_training
        return training.plan_training(recipe, split, start)

    def score(self, trials: Trials, data: PixelData) -> Evaluation:
        return (instance_scores if finds_instances(trials[0][0]) else scores).score(trials, data)

    def result_names(self, stem: str) -> list[str]:
        return (folders.instance_result_names if self.of_instances else folders.result_names)(stem)

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: PixelData
    ) -> Sequence[Section | Facts | Fault]:
        own = instance_predicting if self.of_instances else predicting
        return own.predict_image(predictor, source, folder, data)

    def summarise(self, results: Mapping[Path, Results], folder: Path) -> None:
        if self.of_instances:
            instance_predicting.write_counts(results, folder)

    def fitted_sample(self, predictor: Predictor, image: np.ndarray) -> np.ndarray:
        """A dense model's receptive field does not grow with the image, so one tile is enough."""
        if not predictor.metadata.keys() & {"patch_size", "context"} or image.ndim != 3:
            return image
        ((shape, _), *_) = predictor.inputs.values()
        sides = zip(shape[1:3], image.shape, strict=False)
        return centred(image, [fixed or min(size, tiles.TILE) for fixed, size in sides])
