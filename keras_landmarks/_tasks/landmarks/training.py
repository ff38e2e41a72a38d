"""Builds a `ScanLandmarker`, its training crops and its validation from a recipe."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._ops.augmentation import ScanAugmentation
from keras_landmarks._ops.scans import working_volumes
from keras_landmarks._progress import note, track
from keras_landmarks._tasks.examples import Sample, Split
from keras_landmarks._tasks.landmarks.derive import as_volume, derive
from keras_landmarks._tasks.landmarks.examples import LabelledScan
from keras_landmarks._tasks.landmarks.locating import model_inputs
from keras_landmarks._tasks.landmarks.radius_calibration import calibrate
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe, LandmarksTraining, Stage
from keras_landmarks._tasks.landmarks.unoriented import kinds_among, to_remember
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data.scan_dataset import PreparedScans, scan_dataset
from keras_landmarks.models import ScanLandmarker, VoteLandmarker, unet

STRIDE = 4
# Coarse votes are checked against the mean shape, so even low-probability votes are useful.
THRESHOLDS = {"coarse": 0.1, "fine": 0.3}


def plan_training(
    recipe: LandmarksRecipe, split: Split[LabelledScan], start: keras.Model | None
) -> TrainingPlan:
    if start is not None and not isinstance(start, ScanLandmarker):
        raise InputError(f"{recipe.training.start} is not a model of landmarks in scans.")
    if split.is_disjoint:
        note(f"Training on {len(split.trained)} scans; {len(split.held_back)} more are held back.")
    else:
        note("No scan is held back, so the scores and radius_mm will be too hopeful.")
    # The examples' settings include an orientation that was inherited from `start`.
    first = split.trained[0]
    recipe = recipe.updated(data=first.data)
    recipe, anatomy = derive(recipe, first.names, split.trained, start and start.anatomy)
    kinds = kinds_among([case.source for case in split.trained + split.held_back], recipe.data)
    stages = {name: _stage(name, getattr(recipe, name), anatomy, start) for name in THRESHOLDS}
    metadata = to_remember(kinds, recipe.data.orientation)
    model = ScanLandmarker(stages["coarse"], stages["fine"], anatomy, metadata=metadata)
    validator = Validator(model, split.sample)
    return TrainingPlan(
        recipe=recipe,
        model=model,
        rebuild=lambda: ScanLandmarker.from_config(model.get_config()),
        batches=_batches(recipe, anatomy, split.trained),
        validate=validator.validate,
        monitor="mean_error_mm",
        higher_is_better=False,
        deliver=validator.calibrated_copy,
    )


def _stage(
    name: str, stage: Stage, anatomy: Anatomy, start: ScanLandmarker | None
) -> VoteLandmarker:
    assert stage.radius_mm and stage.spacing_mm
    if len(stage.blocks) != len(stage.widths):
        raise InputError(f"{name}.blocks and {name}.widths must have as many entries.")
    earlier = start and getattr(start, name)
    if earlier:
        backbone = earlier.backbone
    else:
        backbone = unet(widths=stage.widths, blocks=stage.blocks, stride=STRIDE)
    landmarker = VoteLandmarker(
        keras.Model.from_config(backbone.get_config()),
        len(anatomy.names),
        radius=stage.radius_mm / stage.spacing_mm,
        threshold=THRESHOLDS[name],
        name=name,
    )
    if start and start.anatomy.names == anatomy.names:
        landmarker.set_weights(getattr(start, name).get_weights())
    elif earlier:
        landmarker.backbone.set_weights(backbone.get_weights())
    return landmarker


def _batches(
    recipe: LandmarksRecipe, anatomy: Anatomy, cases: list[LabelledScan]
) -> Callable[[LandmarksTraining, int], tf.data.Dataset]:
    """Prepares each scan once, into a cache on disk."""
    coarse, fine = PreparedScans(), PreparedScans()
    for case in track(cases, "Preparing scans"):
        volumes = working_volumes(
            as_volume(case.read(anatomy.fine_spacing_mm)),
            anatomy.coarse_spacing_mm,
            anatomy.fine_spacing_mm,
            anatomy.background_quantile,
        )
        for scans, volume in zip((coarse, fine), volumes, strict=True):
            scans.add(volume, case.points_mm)

    def batches(training: LandmarksTraining, first: int) -> tf.data.Dataset:
        assert training.batch_size
        return scan_dataset(
            coarse,
            fine,
            anatomy,
            ScanAugmentation(**recipe.augmentation.model_dump()),
            coarse_batch_size=training.coarse_batch_size,
            fine_batch_size=training.batch_size,
            seed=training.seed,
            first_batch=first,
        )

    return batches


class Validator:
    def __init__(self, model: ScanLandmarker, sample: Sample[LabelledScan]) -> None:
        self.model, self.sample = model, sample
        specs = {name: tf.TensorSpec(tensor.shape) for name, tensor in model.input.items()}
        search = tf.function(model.get_layer("search").uncalibrated, autograph=False)
        self.run = search.get_concrete_function(**specs)
        # The first call optimises the graph. It is made here so that it is not timed as validation.
        self.run(images=tf.zeros((1, 1, 1, 1, 1)), affine=tf.eye(4, batch_shape=[1]))

    def validate(self) -> dict[str, float]:
        self.features, self.errors, found = [], [], []
        for case in self.sample.chosen():
            scan = case.read(self.model.anatomy.fine_spacing_mm)
            inputs = model_inputs(scan).items()
            outputs = self.run(**{name: tf.constant(x.astype(np.float32)) for name, x in inputs})
            errors = np.linalg.norm(outputs["points_mm"][0] - case.points_mm, axis=-1)
            labelled = np.isfinite(errors)
            self.errors.append(errors[labelled])
            self.features.append(outputs["error_features"][0].numpy()[labelled])
            found.append(outputs["found"][0].numpy()[labelled])
        return {
            "mean_error_mm": float(np.concatenate(self.errors).mean()),
            "found": float(np.concatenate(found).mean()),
        }

    def calibrated_copy(self) -> ScanLandmarker:
        """Copies the model, and calibrates its `radius_mm` on the errors of the last `validate`."""
        copy = ScanLandmarker.from_config(self.model.get_config())
        copy.set_weights(self.model.get_weights())
        copy.calibration.assign(calibrate(self.features, self.errors))
        return copy
