"""Landmarks in 3D scans."""

from __future__ import annotations

from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note
from keras_landmarks._tasks.findings import Finding, Section
from keras_landmarks._tasks.landmarks import scores
from keras_landmarks._tasks.landmarks.checks import check_scans
from keras_landmarks._tasks.landmarks.examples import LandmarksData, labelled_in, load_labelled
from keras_landmarks._tasks.landmarks.predicting import locate
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe
from keras_landmarks._tasks.task import (
    Arrays,
    Choice,
    Evaluation,
    Predictor,
    Task,
    TrainingPlan,
    every_example,
)
from keras_landmarks.io import Landmarks, write_landmarks
from keras_landmarks.io.scan_folders import find_scans, holds_scans, scan_stem
from keras_landmarks.io.scans.read_write import scan_files

if TYPE_CHECKING:
    import keras


class LandmarksTask(Task):
    name = "landmarks"
    recipe_type = LandmarksRecipe
    output_key = "spread"
    expected_data = "scans, each beside a points file of the same stem"

    def recognises(self, path: Path) -> bool:
        return holds_scans(path)

    def check(self, data: LandmarksData) -> list[Finding]:
        return check_scans(data)

    def plan(self, recipe: LandmarksRecipe, start: keras.Model | None) -> TrainingPlan:
        from keras_landmarks._tasks.landmarks.training import make_plan

        return make_plan(recipe, start)

    def evaluate(
        self, predictor: Predictor, data: LandmarksData, choose: Choice = every_example
    ) -> Evaluation:
        names = predictor.metadata.get("names")
        labelled = load_labelled(data, names, predictor.metadata)
        placed = labelled_in(labelled.cases)
        if not placed.any():
            raise InputError(f"{data.path} has no labelled point that the model knows by name.")
        if labelled.unlabelled:
            note(f"Scans without points, not scored: {len(labelled.unlabelled)}")
        if not placed.all():
            note(f"Labelled in no scan, not scored: {', '.join(compress(labelled.names, ~placed))}")
        if names is None:
            note("The model has no landmark names, so its points are paired by their order.")
        chosen = choose([case.scan_path for case in labelled.cases])
        return scores.score(predictor, list(compress(labelled.cases, chosen)), data)

    def find_inputs(self, path: Path) -> list[Path]:
        return find_scans(path)

    def stem(self, source: Path) -> str:
        return scan_stem(source)

    def files_of(self, source: Path) -> list[Path]:
        return scan_files(source)

    def result_names(self, stem: str) -> list[str]:
        return [f"{stem}.mrk.json"]

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: LandmarksData
    ) -> list[Section]:
        scan, located = locate(predictor, source, data)
        stem = self.stem(source)
        write_landmarks(
            folder / self.result_names(stem)[0],
            Landmarks(located.names, located.points_to_write),
            descriptions=[
                f"score {score:.2f}, radius {radius:.3g} mm" if found else "not found"
                for score, radius, found in zip(
                    located.scores, located.radius_mm, located.found, strict=True
                )
            ],
        )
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


TASK = LandmarksTask()
