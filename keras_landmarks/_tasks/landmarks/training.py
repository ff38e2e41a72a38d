"""The part of a training plan that scans and photographs share: the stages, and validation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._ops.augmentation import SearchAugmentation
from keras_landmarks._progress import note
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.examples import Sample, Split
from keras_landmarks._tasks.landmarks.radius_calibration import calibrate
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe, LandmarksTraining
from keras_landmarks._tasks.landmarks.specimens import unit_of
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data.search_crops import Prepared
from keras_landmarks.models import VoteLandmarker, unet
from keras_landmarks.models._two_stage import TwoStageLandmarker

STRIDE = 4
ERROR_NOISE = 0.4
# Coarse votes are checked against the mean shape, so even low-probability votes are useful.
THRESHOLDS = {"coarse": 0.1, "fine": 0.3}

Batches = Callable[[LandmarksTraining, int], tf.data.Dataset]
#: Runs the given search on one example. The "points" that it returns are in the labels' frame.
Locate = Callable[[Callable[[Arrays], Arrays], Any], Arrays]


def note_if_none_held_back(split: Split, plural: str) -> None:
    if not split.is_disjoint:
        note(f"No {plural} are held back, so the scores and the radius will be too hopeful.")


def make_stages(
    recipe: LandmarksRecipe,
    names: list[str],
    radii: dict[str, float],
    input_shape: tuple[int | None, ...],
    start: TwoStageLandmarker | None,
) -> list[VoteLandmarker]:
    """The coarse and the fine network. `radii` are in their own voxels."""
    stages = []
    for name, threshold in THRESHOLDS.items():
        stage, earlier = getattr(recipe, name), start and getattr(start, name)
        if len(stage.blocks) != len(stage.widths):
            raise InputError(f"{name}.blocks and {name}.widths must have as many entries.")
        if earlier:
            backbone = earlier.backbone
        else:
            backbone = unet(input_shape, widths=stage.widths, blocks=stage.blocks, stride=STRIDE)
        copy = keras.Model.from_config(backbone.get_config())
        landmarker = VoteLandmarker(
            copy, len(names), radius=radii[name], threshold=threshold, name=name
        )
        if start and start.anatomy.names == names:
            landmarker.set_weights(getattr(start, name).get_weights())
        elif earlier:
            landmarker.backbone.set_weights(backbone.get_weights())
        stages.append(landmarker)
    return stages


def batches_of(prepared: Prepared, recipe: LandmarksRecipe) -> Batches:
    augmentation = SearchAugmentation(**recipe.augmentation.model_dump(exclude_none=True))

    def batches(training: Any, first: int) -> tf.data.Dataset:
        sizes = training.coarse_batch_size, training.batch_size
        return prepared.dataset(
            augmentation, batch_sizes=sizes, seed=training.seed, first_batch=first
        )

    return batches


def two_stage_plan(
    recipe: LandmarksRecipe, validator: "Validator", batches: Batches
) -> TrainingPlan:
    model: Any = validator.model
    # The shape modes only serve the radius. Without them, checkpoints of every format fit.
    plain = replace(model.anatomy, shape_modes=())
    trained = type(model)(model.coarse, model.fine, plain)
    return TrainingPlan(
        recipe=recipe,
        model=trained,
        rebuild=lambda: type(model).from_config(trained.get_config()),
        batches=batches,
        validate=validator.validate,
        monitor=validator.monitor,
        higher_is_better=False,
        deliver=validator.calibrated_copy,
        noise=ERROR_NOISE,
    )


class Validator:
    def __init__(self, model: TwoStageLandmarker, sample: Sample, locate: Locate) -> None:
        self.model, self.sample, self.locate = model, sample, locate
        self.monitor = f"mean_error_{unit_of(model.anatomy.shape)}"
        self.specs = {x.name: tf.TensorSpec(x.shape, x.dtype) for x in model.inputs}
        search = tf.function(model.get_layer("search").uncalibrated, autograph=False)
        self.traced = search.get_concrete_function(**self.specs)
        # The first call optimises the graph. It is made here so that it is not timed as validation.
        smallest = [size or 1 for size in self.specs["images"].shape]
        self.run({"images": np.zeros(smallest), "affine": np.eye(4)[None]})

    def run(self, inputs: Arrays) -> Arrays:
        arrays = {k: inputs[k].astype(x.dtype.as_numpy_dtype) for k, x in self.specs.items()}
        outputs = self.traced(**{name: tf.constant(array) for name, array in arrays.items()})
        return {name: np.asarray(tensor)[0] for name, tensor in outputs.items()}

    def validate(self) -> dict[str, float]:
        self.features, self.errors, found = [], [], []
        for case in self.sample.chosen():
            outputs = self.locate(self.run, case)
            self.errors.append(np.linalg.norm(outputs["points"] - case.points, axis=-1))
            self.features.append(outputs["error_features"])
            found.append(outputs["found"][case.placed])
        return {
            self.monitor: float(np.nanmean(self.errors)),
            "found": float(np.concatenate(found).mean()),
        }

    def calibrated_copy(self) -> TwoStageLandmarker:
        """Copies the model, and calibrates its radius on the errors of the last `validate`."""
        copy: Any = type(self.model).from_config(self.model.get_config())
        copy.set_weights(self.model.get_weights())
        search = copy.get_layer("search")
        shares = search.least_shares if copy.anatomy.shape_modes else ()
        weights, factors = calibrate(np.array(self.features), np.array(self.errors), shares)
        copy.calibration.assign(weights)
        if copy.anatomy.shape_modes:
            search.landmark_factors.assign(factors)
        return copy
