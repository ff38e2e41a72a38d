"""The landmarks task, as the workflows see it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.findings import Finding, Section
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS
from keras_landmarks._tasks.landmarks import scores
from keras_landmarks._tasks.landmarks.checks import check_scans
from keras_landmarks._tasks.landmarks.comparison import PointsComparison
from keras_landmarks._tasks.landmarks.examples import LabelledScan, evaluation_scans, training_scans
from keras_landmarks._tasks.landmarks.metadata import LandmarksMetadata
from keras_landmarks._tasks.landmarks.predicting import predict_scan
from keras_landmarks._tasks.landmarks.recipe import LandmarksData, LandmarksRecipe
from keras_landmarks._tasks.task import Evaluation, Task, TrainingPlan

if TYPE_CHECKING:
    import keras


class LandmarksTask(Task[LabelledScan]):
    name = "landmarks"
    recipe_type = LandmarksRecipe
    inputs = SCAN_KINDS
    output_key = "spread"
    expected_data = "scans, each beside a points file of the same stem"
    # More would cost time and tell little more.
    most_held_back = 24
    comparison = PointsComparison()

    def recognises(self, path: Path) -> bool:
        return any(kind.lies_in(path) for kind in self.inputs)

    def check(self, data: LandmarksData) -> list[Finding]:
        return check_scans(data)

    def training_examples(
        self, data: LandmarksData, start: LandmarksMetadata
    ) -> list[LabelledScan]:
        return training_scans(data, start)

    def evaluation_examples(self, data: LandmarksData, predictor: Predictor) -> list[LabelledScan]:
        return evaluation_scans(data, predictor.metadata)

    def plan(
        self, recipe: LandmarksRecipe, split: Split, start: keras.Model | None
    ) -> TrainingPlan:
        from keras_landmarks._tasks.landmarks.training import plan_training

        return plan_training(recipe, split, start)

    def evaluate(
        self, predictor: Predictor, examples: list[LabelledScan], data: LandmarksData
    ) -> Evaluation:
        return scores.score(predictor, examples, data)

    def result_names(self, stem: str) -> list[str]:
        return [f"{stem}.mrk.json"]

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: LandmarksData
    ) -> list[Section]:
        stem = self.inputs.stem(source)
        scan, located = predict_scan(predictor, source, folder / self.result_names(stem)[0], data)
        return [
            scores.doubts(stem, located),
            *scores.assumed_sides({stem: located}),
            scores.pictures(stem, scan, located, None),
        ]

    def probe(self, predictor: Predictor) -> Arrays:
        from keras_landmarks.data import make_phantom

        if "affine" not in predictor.inputs:
            ((name, (shape, _)),) = predictor.inputs.items()
            sizes = [size or 40 - 8 * (axis % 3) for axis, size in enumerate(shape[1:])]
            return {name: np.random.default_rng(0).uniform(size=(shape[0] or 1, *sizes))}
        voxel = predictor.metadata.get("coarse_spacing_mm", 2.0) / 2
        scan, _ = make_phantom(0, size_mm=48 * voxel, spacing=np.array([1, 1.1, 1.2]) * voxel)
        return {"images": scan.array[None, ..., None], "affine": scan.affine[None]}
