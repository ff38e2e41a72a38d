"""Objects and their keypoints in images."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_landmarks._tasks.findings import Finding, Gallery, Picture, Section, Table
from keras_landmarks._tasks.pose.checks import check_poses
from keras_landmarks._tasks.pose.detector import image_input, model_inputs, stored_skeleton
from keras_landmarks._tasks.pose.examples import find_splits, label_files
from keras_landmarks._tasks.pose.image_ids import coco_identity
from keras_landmarks._tasks.pose.pictures import REPORT_SIDE, draw_clutter, draw_poses
from keras_landmarks._tasks.pose.predicting import Search
from keras_landmarks._tasks.pose.recipe import PoseData, PoseRecipe
from keras_landmarks._tasks.pose.scores import evaluate_data
from keras_landmarks._tasks.task import (
    Arrays,
    Choice,
    Evaluation,
    Predictor,
    Task,
    TrainingPlan,
    every_example,
)
from keras_landmarks.io.images.read import find_images, read_rgb
from keras_landmarks.io.poses.coco import coco_results, read_coco_results, write_coco_results
from keras_landmarks.io.poses.labels import Skeleton

if TYPE_CHECKING:
    import keras

RESULTS_SUFFIX, PICTURE_SUFFIX = ".pose.json", ".pose.jpg"
MAX_PICTURE_SIDE = 4096
# So many drawings are tried as a probe, until the model finds enough objects in one.
PROBES, ENOUGH_OBJECTS = 48, 3


class PoseTask(Task):
    name = "pose"
    recipe_type = PoseRecipe
    output_key = "keypoints"
    expected_data = "a COCO keypoint file or a YOLO-pose data.yaml, with its images"
    letterboxes = True

    def recognises(self, path: Path) -> bool:
        return bool(label_files(path))

    def check(self, data: PoseData) -> list[Finding]:
        return check_poses(data)

    def plan(self, recipe: PoseRecipe, start: keras.Model | None) -> TrainingPlan:
        from keras_landmarks._tasks.pose.training import plan_training

        return plan_training(recipe, start)

    def evaluate(
        self, predictor: Predictor, data: PoseData, choose: Choice = every_example
    ) -> Evaluation:
        return evaluate_data(predictor, data, choose)

    def find_inputs(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        return [image for image in find_images(path) if not image.name.endswith(PICTURE_SUFFIX)]

    def training_images(self, data: PoseData) -> list[Path]:
        splits = find_splits(data)
        return [image.path for image in splits.get("train", next(iter(splits.values())))().images]

    def result_names(self, stem: str) -> list[str]:
        return [stem + RESULTS_SUFFIX, stem + PICTURE_SUFFIX]

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: PoseData
    ) -> list[Section]:
        pixels = read_rgb(source)
        found = Search(predictor, data)(pixels, source)
        skeleton = stored_skeleton(predictor) or _plain_skeleton(predictor.metadata, found)
        results_name, picture_name = self.result_names(self.stem(source))
        results = coco_results(found, *coco_identity(source, data, skeleton))
        write_coco_results(
            folder / results_name, ({**result, "file_name": source.name} for result in results)
        )
        picture = draw_poses(pixels, found, skeleton, max_side=MAX_PICTURE_SIDE)
        picture.save(folder / picture_name, quality=90, subsampling=0)
        picture.thumbnail((REPORT_SIDE, REPORT_SIDE))
        doubt = float(1 - found["scores"].min(initial=1))
        scale = "" if np.isnan(found["scale"]) else round(float(found["scale"]), 3)
        return [
            Table(
                "Detections", ["image", "objects", "scale"], [[source.name, len(results), scale]]
            ),
            Gallery("Poses", [Picture(source.name, np.asarray(picture), doubt)]),
        ]

    def summarise(self, results: Mapping[Path, list[Path]], folder: Path) -> None:
        files = [file for own in results.values() for file in own if file.suffix == ".json"]
        gathered = (result for file in files for result in read_coco_results(file))
        write_coco_results(folder / "results.json", gathered)

    def probe(self, predictor: Predictor) -> Arrays:
        """Of several drawings, the one in which the model finds the most: padding proves little."""
        shape, _ = predictor.inputs[image_input(predictor)]
        batch, height, width = shape[0] or 1, shape[1] or 360, shape[2] or 640
        best: tuple[int, Arrays] = -1, {}
        for seed in range(PROBES):
            probe = model_inputs(predictor, np.stack([draw_clutter(height, width, seed)] * batch))
            if (count := predictor(probe)["num_detections"][0]) > best[0]:
                best = count, probe
            if count >= ENOUGH_OBJECTS:
                break
        return best[1]


def _plain_skeleton(metadata: Mapping[str, Any], found: Arrays) -> Skeleton:
    """For a foreign network, with the names that add-nms found in its file."""
    keypoints = list(range(found["keypoints"].shape[1]))
    class_names = metadata.get("class_names")
    classes = range(len(class_names) if class_names else int(found["classes"].max(initial=0)) + 1)
    return Skeleton(
        keypoint_names=metadata.get("keypoint_names") or [f"point_{index}" for index in keypoints],
        edges=[],
        class_names=class_names or [f"class_{index}" for index in classes],
        category_ids=[index + 1 for index in classes],
        class_keypoints=[keypoints] * len(classes),
    )


TASK = PoseTask()
