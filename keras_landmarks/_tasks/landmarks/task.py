"""The landmarks task, as the workflows see it."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS
from keras_landmarks._tasks.landmarks.checks import check_scans
from keras_landmarks._tasks.landmarks.comparison import PointsComparison
from keras_landmarks._tasks.landmarks.examples import LabelledScan, evaluation_scans, training_scans
from keras_landmarks._tasks.landmarks.locating import model_inputs
from keras_landmarks._tasks.landmarks.predicting import RESULT_SUFFIX, predict_scan
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe
from keras_landmarks._tasks.landmarks.scores import score
from keras_landmarks._tasks.task import Task, TrainingPlan


class LandmarksTask(Task[LabelledScan]):
    name = "landmarks"
    recipe_type = LandmarksRecipe
    inputs = SCAN_KINDS
    output_key = "spread"
    expected_data = "scans, each beside a points file of the same stem"
    # More held-back scans would cost time and barely sharpen the scores.
    most_held_back = 24
    comparison = PointsComparison()

    check = staticmethod(check_scans)
    training_examples = staticmethod(training_scans)
    evaluation_examples = staticmethod(evaluation_scans)
    evaluate = staticmethod(score)
    predict = staticmethod(predict_scan)

    def recognises(self, path: Path) -> bool:
        return any(kind.lies_in(path) for kind in self.inputs)

    def plan(self, recipe: LandmarksRecipe, split: Split, start: Any) -> TrainingPlan:
        from keras_landmarks._tasks.landmarks.training import plan_training

        return plan_training(recipe, split, start)

    def result_names(self, stem: str) -> list[str]:
        return [stem + RESULT_SUFFIX]

    def probe(self, predictor: Predictor) -> Arrays | None:
        from keras_landmarks.data import make_phantom

        if "affine" not in predictor.inputs:
            return None
        voxel = predictor.metadata.get("coarse_spacing_mm", 2.0) / 2
        scan, _ = make_phantom(0, size_mm=48 * voxel, spacing=np.array([1, 1.1, 1.2]) * voxel)
        return model_inputs(scan)
