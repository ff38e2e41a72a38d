"""The pose task, as the workflows see it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.findings import Fault, Section
from keras_landmarks._tasks.inputs.images import ImageFiles
from keras_landmarks._tasks.inputs.kind import InputKinds
from keras_landmarks._tasks.pose.checks import check_poses
from keras_landmarks._tasks.pose.comparison import DetectionsComparison
from keras_landmarks._tasks.pose.examples import PosedImage, evaluation_poses, training_poses
from keras_landmarks._tasks.pose.folders import EXPECTED, find_splits, label_files
from keras_landmarks._tasks.pose.pictures import draw_clutter
from keras_landmarks._tasks.pose.predicting import PICTURE_SUFFIX, RESULTS_SUFFIX, predict_poses
from keras_landmarks._tasks.pose.recipe import PoseData, PoseRecipe
from keras_landmarks._tasks.pose.scores import score
from keras_landmarks._tasks.pose.tiled_detection import THRESHOLDS, image_input, model_inputs
from keras_landmarks._tasks.pose.video.files import DRAWN_SUFFIX, VIDEOS, video_results
from keras_landmarks._tasks.pose.video.predicting import predict_video
from keras_landmarks._tasks.task import Results, Task, TrainingPlan
from keras_landmarks.io.poses.coco import read_coco_results, write_coco_results

# Up to PROBES random drawings are tried, until the model finds ENOUGH_OBJECTS in one.
PROBES, ENOUGH_OBJECTS = 48, 3


class PoseTask(Task[PosedImage]):
    name = "pose"
    recipe_type = PoseRecipe
    inputs = InputKinds([ImageFiles(), VIDEOS])
    output_key = "keypoints"
    expected_data = EXPECTED
    letterboxes = True
    main_settings = (
        "model.image_size",
        "model.object_size",
        "augmentation.rotation",
        "keypoints.flip",
    )
    default_inputs = THRESHOLDS
    comparison = DetectionsComparison()

    check = staticmethod(check_poses)
    training_examples = staticmethod(training_poses)
    evaluation_examples = staticmethod(evaluation_poses)
    score = staticmethod(score)

    def recognises(self, path: Path) -> bool:
        return bool(label_files(path))

    def describe(self, examples: list[PosedImage]) -> str:
        objects = sum(len(example.image.keypoints) for example in examples)
        keypoints = len(examples[0].labels.skeleton.keypoint_names)
        return f"{len(examples)} images with {objects:,} objects of {keypoints} keypoints"

    def training_sources(self, data: PoseData) -> list[Path]:
        splits = find_splits(data)
        return [image.path for image in splits.get("train", next(iter(splits.values())))().images]

    def plan(self, recipe: PoseRecipe, split: Split, start: Any) -> TrainingPlan:
        from keras_landmarks._tasks.pose.training import plan_training

        return plan_training(recipe, split, start)

    def find_inputs(self, path: Path) -> list[Path]:
        found = self.inputs.find(path)
        drawings = PICTURE_SUFFIX, DRAWN_SUFFIX
        return [file for file in found if file == path or not file.name.endswith(drawings)]

    def result_names(self, stem: str) -> list[str]:
        return [stem + RESULTS_SUFFIX, stem + PICTURE_SUFFIX]

    def results_of(self, source: Path, data: PoseData) -> list[str]:
        if VIDEOS.reads(source):
            return video_results(source.stem, data.draw)
        return self.result_names(source.stem)

    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: PoseData
    ) -> Sequence[Section | Fault]:
        run = predict_video if VIDEOS.reads(source) else predict_poses
        return run(predictor, source, folder, data)

    def summarise(self, results: Mapping[Path, Results], folder: Path) -> None:
        files = [file for own in results.values() for file in own.files if file.suffix == ".json"]
        gathered = (result for file in files for result in read_coco_results(file))
        if files:
            write_coco_results(folder / "results.json", gathered)

    def probe(self, predictor: Predictor) -> Arrays:
        """Picks a drawing in which the model finds objects, since empty outputs prove little."""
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

    def fitted_sample(self, predictor: Predictor, image: np.ndarray) -> np.ndarray:
        """A model of one fixed size gets the whole image, letterboxed."""
        import tensorflow as tf

        size = predictor.inputs[image_input(predictor)][0][1:-1]
        is_fixed = len(size) == 2 and all(size)
        return np.round(tf.image.resize_with_pad(image, *size)) if is_fixed else image
