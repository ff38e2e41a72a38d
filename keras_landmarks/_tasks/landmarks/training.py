"""From a recipe to a `ScanLandmarker` and the crops that train it."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._ops.augmentation import ScanAugmentation
from keras_landmarks._ops.scans import Volume, working_volumes
from keras_landmarks._progress import note, track
from keras_landmarks._tasks.landmarks.derive import derive
from keras_landmarks._tasks.landmarks.examples import (
    Case,
    LandmarksData,
    labelled_in,
    load_labelled,
)
from keras_landmarks._tasks.landmarks.orientation import inherited, kinds_among, to_remember
from keras_landmarks._tasks.landmarks.predicting import read_for_model
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe, LandmarksTraining, Stage
from keras_landmarks._tasks.landmarks.scores import score
from keras_landmarks._tasks.landmarks.validation import Validator
from keras_landmarks._tasks.task import Sample, TrainingPlan, hold_back
from keras_landmarks.data.scan_dataset import PreparedScans, scan_dataset
from keras_landmarks.models import ScanLandmarker, VoteLandmarker, unet

STRIDE = 4
# Coarse votes are checked against the mean shape, so even faint ones are of use.
THRESHOLDS = {"coarse": 0.1, "fine": 0.3}
# More held-back scans than this would cost time and tell little more.
MAX_HELD_BACK = 24


def make_plan(recipe: LandmarksRecipe, start: keras.Model | None) -> TrainingPlan:
    if start is not None and not isinstance(start, ScanLandmarker):
        raise InputError(f"{recipe.training.start} is not a model of landmarks in scans.")
    known_names = start and list(start.anatomy.names)
    names, cases = _placed_landmarks(recipe.data, known_names)
    kinds = kinds_among([case.scan_path for case in cases], recipe.data.spacing)
    if start and not recipe.data.orientation and (letters := inherited(kinds, start.metadata)):
        data = recipe.data.model_copy(update={"orientation": letters})
        recipe = recipe.model_copy(update={"data": data})
        names, cases = _placed_landmarks(data, known_names)
    trained, held = _split(cases, recipe)
    recipe, anatomy = derive(recipe, names, trained, start and start.anatomy)
    stages = {name: _stage(name, getattr(recipe, name), anatomy, start) for name in THRESHOLDS}
    metadata = to_remember(kinds, recipe.data.orientation)
    model = ScanLandmarker(stages["coarse"], stages["fine"], anatomy, metadata=metadata)
    sample = Sample(held)
    judge = Validator(model, sample, recipe.data)
    return TrainingPlan(
        recipe=recipe,
        model=model,
        rebuild=lambda: ScanLandmarker.from_config(model.get_config()),
        batches=_batches(recipe, anatomy, trained),
        validate=judge.validate,
        monitor="mean_error_mm",
        higher_is_better=False,
        deliver=judge.calibrated_copy,
        assess=lambda predictor: score(predictor, sample.chosen(), recipe.data),
        sample=sample,
        sources=[[case.scan_path for case in part] for part in (trained, held)],
    )


def _placed_landmarks(
    data: LandmarksData, known_names: list[str] | None
) -> tuple[list[str], list[Case]]:
    """Without names that no scan places, and in the order of `known_names` if they are the same."""
    labelled = load_labelled(data)
    placed = labelled_in(labelled.cases)
    if known_names and len(known_names) == placed.sum():
        reordered = load_labelled(data, known_names)
        if labelled_in(reordered.cases).all():
            labelled, placed = reordered, labelled_in(reordered.cases)
    if not placed.any():
        raise InputError(f"{data.path} has no point that is placed.")
    if not placed.all():
        note(f"Left out, as no scan places them: {', '.join(compress(labelled.names, ~placed))}")
    cases = [replace(case, points_mm=case.points_mm[placed]) for case in labelled.cases]
    return list(compress(labelled.names, placed)), [c for c in cases if labelled_in([c]).any()]


def _split(cases: list[Case], recipe: LandmarksRecipe) -> tuple[list[Case], list[Case]]:
    trained, spare = hold_back(cases, recipe.training)
    held: list[Case] = []
    for case in spare if len(trained) < len(cases) else []:
        teaches_more = (labelled_in([case]) & ~labelled_in(trained)).any()
        (trained if teaches_more or len(held) == MAX_HELD_BACK else held).append(case)
    if held:
        note(f"Training on {len(trained)} scans; {len(held)} more are held back.")
    else:
        note("No scan is held back, so the scores and radius_mm will be too hopeful.")
    return trained, held or trained[:MAX_HELD_BACK]


def _stage(
    name: str, stage: Stage, anatomy: Anatomy, start: ScanLandmarker | None
) -> VoteLandmarker:
    assert stage.radius_mm and stage.spacing_mm
    if len(stage.blocks) != len(stage.widths):
        raise InputError(f"{name}.blocks and {name}.widths must have as many entries.")
    earlier = start and getattr(start, name)
    backbone = (
        earlier.backbone
        if earlier
        else unet(widths=stage.widths, blocks=stage.blocks, stride=STRIDE)
    )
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
    recipe: LandmarksRecipe, anatomy: Anatomy, cases: list[Case]
) -> Callable[[LandmarksTraining, int], tf.data.Dataset]:
    """Prepares each scan once, into a cache on disk."""
    coarse, fine = PreparedScans(), PreparedScans()
    for case in track(cases, "Preparing scans"):
        scan = read_for_model(case.scan_path, recipe.data, anatomy.fine_spacing_mm)
        volumes = working_volumes(
            Volume(
                tf.constant(scan.array.astype(np.float32)), tf.constant(scan.affine, tf.float32)
            ),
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
