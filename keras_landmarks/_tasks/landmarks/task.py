"""The landmarks task, as the workflows see it. Meshes are read as scans; photographs are not."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import caught_warnings
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.findings import Facts, Finding, Section
from keras_landmarks._tasks.inputs.kind import InputKinds
from keras_landmarks._tasks.inputs.photographs import PHOTOGRAPHS
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS
from keras_landmarks._tasks.landmarks import examples, locating, predicting
from keras_landmarks._tasks.landmarks.checks import check_scans
from keras_landmarks._tasks.landmarks.comparison import PointsComparison
from keras_landmarks._tasks.landmarks.photographs import examples as photograph_examples
from keras_landmarks._tasks.landmarks.photographs import predicting as photograph_predicting
from keras_landmarks._tasks.landmarks.photographs.checks import check_photographs
from keras_landmarks._tasks.landmarks.raters import compare_raters
from keras_landmarks._tasks.landmarks.recipe import LandmarksData, LandmarksRecipe
from keras_landmarks._tasks.landmarks.scores import score_model
from keras_landmarks._tasks.landmarks.specimens import LabelledSpecimen
from keras_landmarks._tasks.task import Evaluation, Task, TrainingPlan, Trials
from keras_landmarks.io.scan_folders import why_not_points
from keras_landmarks.io.tps_folders import find_tps


class Steps(NamedTuple):
    check: Callable
    training_examples: Callable
    evaluation_examples: Callable
    locate: Callable
    write: Callable
    result_suffix: str


FOR_SCANS = Steps(
    check_scans,
    examples.training_scans,
    examples.evaluation_scans,
    locating.locate,
    predicting.write_markups,
    ".mrk.json",
)
FOR_PHOTOGRAPHS = Steps(
    check_photographs,
    photograph_examples.training_photographs,
    photograph_examples.evaluation_photographs,
    photograph_predicting.locate,
    photograph_predicting.write_points,
    ".tps",
)


class LandmarksTask(Task[LabelledSpecimen]):
    name = "landmarks"
    recipe_type = LandmarksRecipe
    output_key = "spread"
    expected_data = (
        "scans or meshes, each beside a points file of the same stem; or photographs with TPS files"
    )
    # More held-back specimens would cost time and barely sharpen the scores.
    most_held_back = 24
    main_settings = (
        "specimen.pose",
        "coarse.spacing_mm",
        "fine.spacing_mm",
        "coarse.across",
        "fine.across",
    )
    comparison = PointsComparison()

    compare_labels = staticmethod(compare_raters)

    def __init__(self, takes: str | None = None) -> None:
        #: The one kind of input of the model at hand, if there is one.
        self.takes = takes

    @property
    def inputs(self) -> InputKinds:  # type: ignore[override]
        kinds = InputKinds([*SCAN_KINDS, PHOTOGRAPHS])
        return kinds.giving(self.takes) if self.takes else kinds

    def for_model(self, predictor: Predictor) -> "LandmarksTask":
        task = LandmarksTask(_taken_by(predictor))
        task.letterboxes = "radius" in predictor.outputs
        return task

    def recognises(self, path: Path) -> bool:
        return any(kind.lies_in(path) for kind in self.inputs)

    def check(self, data: LandmarksData) -> list[Finding]:
        try:
            return _steps_for(data).check(data)
        except InputError as error:
            return [Finding("error", data.path, str(error))]

    def training_examples(self, data: LandmarksData, start: Any) -> list[LabelledSpecimen]:
        return _steps_for(data).training_examples(data, start)

    def training_sources(self, data: LandmarksData) -> list[Path]:
        if _steps_for(data) is FOR_SCANS:
            return list(examples.pair_files(data)[0])
        return [
            case.source for case in photograph_examples.load_labelled(data, {"exif": "upright"})
        ]

    def evaluation_examples(self, data: LandmarksData, predictor: Predictor) -> list:
        return _steps_of(predictor).evaluation_examples(data, predictor)

    def describe(self, examples: list[LabelledSpecimen]) -> str:
        return f"{len(examples)} specimens with {len(examples[0].names)} landmarks"

    def plan(self, recipe: LandmarksRecipe, split: Split, start: Any) -> TrainingPlan:
        from keras_landmarks._tasks.landmarks import scan_training
        from keras_landmarks._tasks.landmarks.photographs import training

        is_scan = isinstance(split.trained[0], examples.LabelledScan)
        return (scan_training if is_scan else training).plan_training(recipe, split, start)

    def score(self, trials: Trials, data: LandmarksData) -> Evaluation:
        return score_model(_steps_of(trials[0][0]).locate, trials, data)

    def result_names(self, stem: str) -> list[str]:
        return [
            stem + (FOR_PHOTOGRAPHS if self.takes == PHOTOGRAPHS.gives else FOR_SCANS).result_suffix
        ]

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: LandmarksData
    ) -> list[Section | Facts]:
        steps = _steps_of(predictor)
        view, located = steps.locate(predictor, source, data)
        file = folder / (located.stem + steps.result_suffix)
        names, points = steps.write(file, located, source, data)
        rows = np.column_stack([located.radius, points]).round(6).tolist()
        # `table` reads these: each point's radius, followed by its coordinates if it was found.
        kept = [row if found else row[:1] for row, found in zip(rows, located.found, strict=True)]
        return [
            Facts({"points": dict(zip(names, kept, strict=True))}),
            *predicting.report(view, located),
        ]

    def probe(self, predictor: Predictor) -> Arrays | None:
        from keras_landmarks.data import make_phantom

        if "affine" not in predictor.inputs:
            return None
        voxel = predictor.metadata.get("coarse_spacing_mm", 2.0) / 2
        scan, _ = make_phantom(0, size_mm=48 * voxel, spacing=np.array([1, 1.1, 1.2]) * voxel)
        return locating.model_inputs(scan)


def _taken_by(predictor: Predictor) -> str:
    if predictor.image_rank == PHOTOGRAPHS.rank:
        return PHOTOGRAPHS.gives
    return "mesh" if predictor.metadata.get("input") == "mesh" else "scan"


def _steps_of(predictor: Predictor) -> Steps:
    return FOR_PHOTOGRAPHS if _taken_by(predictor) == PHOTOGRAPHS.gives else FOR_SCANS


def _steps_for(data: LandmarksData) -> Steps:
    if not (tps_files := find_tps(data.points or data.path)):
        return FOR_SCANS
    if data.path.is_dir() and not (data.points and data.points.is_file()):
        with caught_warnings():
            pairs, _ = examples.pair_files(data)
        # The photographs themselves look like the slices of one scan, and a table may be named so.
        others = {source: files for source, files in pairs.items() if source != data.path}
        if labelled := [x for x, files in others.items() if not all(map(why_not_points, files))]:
            raise examples.mixed_kinds(data.path, labelled[0], tps_files[0])
    return FOR_PHOTOGRAPHS
